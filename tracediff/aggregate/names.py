"""Which kernel names mean the same kernel, which are retunings of one, and what to call them."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

from tracediff.aggregate.cxx import Symbol, parse

_WIDTH = 60
_STEM_WIDTH = 48  # leaves room for what tells two kernels apart
_MAX_DETAILS = 4

# Inductor's and XLA's names; XLA also writes `fusion.7` as `fusion_7`.
_NUMBERED = re.compile(r"(triton_(?:[a-z]{3}_\w*?)?|\w*fusion|wrapped_\w+|[\w-]+(?=\.))[._]?(?<!\d)\d+")


def identity(name: str) -> str:
    """Equal for one kernel as different profilers spell it, different for different kernels."""
    symbol = parse(name)
    return symbol.function + symbol.arguments


def is_numbered(name: str) -> bool:
    """Whether the name ends in a compiler's running counter, which any change of the graph shifts."""
    return _without_counter(parse(name).function) is not None


@lru_cache(maxsize=16384)
def family(name: str) -> str:
    """The name without its tuning: equal for two tilings of one kernel."""
    symbol = parse(name)
    if (stem := _without_counter(symbol.function)) is not None:
        return stem
    if tensile := re.search(r"Cijk_A[a-z]+_B[a-z]+_[A-Z\d]+(?:_BH?(?=_))?", symbol.function):
        return tensile[0]
    if shape := _deep_gemm_shape(symbol):
        kind = re.search(r"GemmType=\d+", symbol.arguments)
        return f"{symbol.function} {shape} {kind[0] if kind else ''}".strip()
    if symbol.inner:
        return _untuned(symbol.inner)
    # Numbers and flags are tuning; data types and enums say what is computed.
    kept = dict.fromkeys(_types(symbol.arguments) + re.findall(r"ggml_type=\d+", symbol.arguments))
    return " ".join([_untuned(symbol.function), *kept])


def short_names(names: Sequence[str]) -> list[str]:
    """A readable name for each, equal only where the identities are."""
    symbols = [parse(name) for name in names]
    alike: dict[str, list[Symbol]] = defaultdict(list)
    for symbol in set(symbols):
        alike[_stem(symbol)].append(symbol)
    owners: dict[str, list[Symbol]] = defaultdict(list)
    for stem, group in alike.items():
        for symbol, details in _tell_apart({s: _tokens(s) if len(group) > 1 else [] for s in group}, ()):
            owners[_with_details(stem, symbol, details)].append(symbol)
    short = {group[0]: label for label, group in owners.items() if len(group) == 1}
    for label, group in sorted(owners.items()):
        for symbol in sorted(group) if len(group) > 1 else ():
            digest = zlib.crc32(ascii(symbol).encode())
            while (tagged := f"{label} #{digest % 16**4:04x}") in owners:
                digest += 1 if len(group) < 16**3 else 0
                label += "" if len(group) < 16**3 else "'"
            owners[tagged] = [symbol]
            short[symbol] = tagged
    return [short[symbol] for symbol in symbols]


def _without_counter(function: str) -> str | None:
    match = _NUMBERED.fullmatch(function) if function[-1:].isdigit() else None
    return match[1].rstrip("_") if match else None


def _untuned(function: str) -> str:
    function = re.sub(r"_(?:BLOCK_|GROUP_SIZE_|NUM_KSPLIT|num_warps).*", "", function)  # aiter's Triton
    function = re.sub(r"(?:Tile[A-Za-z]*|Q)\d+Kv\d+|(?<=_)knob_\d+|_kernel\d+_\d+$", "", function)
    tuning = (
        r"[A-Za-z]*\d+(?:x\d+)+(?:u\d)?|\dcta|coop[AB]|[vh]|(?:align|stages?|s|SPK|BLDS|AS|pf|split_?[kK])\d+"
        r"|splitk|splitK|clean|\dtg|ps"
    )
    return "_".join(word for word in function.split("_") if not re.fullmatch(tuning, word))


def _types(arguments: str) -> list[str]:
    return re.findall(r"[<,](?:\w+::)?(\w*(?:[Ff]loat|[Hh]alf|bf16|fp[48])\w*|double)", arguments)


def _deep_gemm_shape(symbol: Symbol) -> str:
    """N and K are compiled in. M comes before them, as 0, in all but the first release."""
    if not (symbol.function.startswith("deep_gemm::") and "gemm" in _last(symbol.function)):
        return ""
    sizes = re.findall(r"[<,](\d+)\b", symbol.arguments)
    sizes = sizes if symbol.function.endswith("::fp8_gemm_kernel") else sizes[1:]
    return f"N={sizes[0]} K={sizes[1]}" if len(sizes) > 1 and sizes[0] != "0" else ""


def _last(qualified: str) -> str:
    return qualified.rpartition("::")[2]


@lru_cache(maxsize=16384)
def _stem(symbol: Symbol) -> str:
    """The short name of a kernel that nothing else resembles."""
    function = _last(symbol.function)
    if symbol.inner:
        stem = _last(symbol.inner)
        if "at::native" in symbol.function or "elementwise" in function:
            work = re.sub(
                r"^(?:CUDAFunctor\w*?_|launch_)|(?:Functor|Ops|_?(?:kernel|cuda|impl|CUDA|Kernel|Impl))+$",
                "",
                stem,
            )
            wrapper = next((w for w in ("reduce", "multi_tensor") if w in function), "elementwise")
            stem = f"{wrapper} {work or stem}"
        elif not re.search("cutlass|kentry", symbol.function):
            stem = f"{function} {stem}"
    elif tensile := re.search(r"(Cijk_A[a-z]+_B[a-z]+)_.*?(MT\d+x\d+x\d+)", function):
        stem = f"{tensile[1]} {tensile[2]}"
    elif shape := _deep_gemm_shape(symbol):
        stem = f"{function} {shape}"
    elif len(function) < 10 or function.lower() == "kernel":
        # `dispatch` or `kernel` says little without its namespace.
        stem = "::".join(symbol.function.split("::")[-2:])
    else:
        stem = function
    return _fit(_printable(stem).strip() or "(unnamed)", _WIDTH if stem == symbol.function else _STEM_WIDTH)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _fit(text: str, width: int) -> str:
    """Cut a long name at a word, but keep its tile or its counter."""
    if len(text) <= width:
        return text
    tile = re.search(r"(?<!\d)\d{2,4}x\d{1,4}(?:x\d{1,4})?", text)
    tail = text[len(_without_counter(text) or text) :][-8:] or (tile[0] if tile else "")
    if tile and tail == tile[0] and tile.end() < _STEM_WIDTH:
        return text[: tile.end()] + "…" if tile.end() > 24 else _head(text, _STEM_WIDTH - 1) + "…"
    return f"{_head(text, _STEM_WIDTH - 1 - len(tail))}…{tail}"


def _head(text: str, width: int) -> str:
    cut = text.rfind("_", width // 2, width + 1)
    return text[: cut if cut > 0 else width]


def _tokens(symbol: Symbol) -> list[str]:
    """The parts that can tell a kernel from its like, the most telling first."""
    values = [_last(value) for value in re.split(r"[<>,&]+", symbol.arguments) if value]
    return values + re.split(r"_|::", symbol.function)


def _tell_apart(
    tokens: dict[Symbol, list[str]], details: tuple[str, ...]
) -> Iterator[tuple[Symbol, tuple[str, ...]]]:
    """Split the kernels by one differing token at a time, until each stands alone."""
    columns = enumerate(zip_longest(*tokens.values(), fillvalue=""))
    place = next((i for i, column in columns if len(set(column)) > 1), None)
    if place is None or len(details) == _MAX_DETAILS:
        yield from ((symbol, details) for symbol in tokens)
        return
    parts: dict[str, dict[Symbol, list[str]]] = defaultdict(dict)
    for symbol, own in tokens.items():
        parts["".join(own[place : place + 1])][symbol] = own[place + 1 :]
    for token, part in parts.items():
        yield from _tell_apart(part, (*details, token))


def _with_details(stem: str, symbol: Symbol, details: tuple[str, ...]) -> str:
    text = _printable(",".join(filter(None, details)))
    if not text:
        return stem
    text = text[: max(_WIDTH - len(stem), 12)]
    return f"{stem}<{text}>" if symbol.arguments else f"{stem} {text}"
