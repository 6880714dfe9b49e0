"""For the terminal: at most 100 columns, in colour if asked."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from tracediff.render.document import Block, Bullets, Folded, Heading, Paragraph, Row, Table, Text, printable

WIDTH = 100
GAP = "  "
_STYLES = {"regression": "31", "improvement": "32", "inconclusive": "33", "quiet": "2", "strong": "1"}


def render(blocks: Sequence[Block], colour: bool = False) -> str:
    parts: list[str] = []
    for block, previous in zip(blocks, [None, *blocks], strict=False):
        if parts and not (isinstance(previous, Heading) and previous.level > 2 and isinstance(block, Table)):
            parts.append("")
        for line, tone in _lines(block):
            parts.append(f"\x1b[{_STYLES[tone]}m{line}\x1b[0m" if colour and tone in _STYLES else line)
    return "\n".join(parts) + "\n"


def _lines(block: Block) -> Iterator[tuple[str, str]]:
    match block:
        case Heading(text, level):
            lines = _wrap(_plain(text), WIDTH)
            yield from ((line, "strong") for line in lines + ["─" * max(map(len, lines), default=0)] * (level <= 2))
        case Paragraph(text, tone):
            yield from ((line, tone) for line in _wrap(_plain(text), WIDTH))
        case Bullets(items, lead):
            for item in items:
                first, *rest = _wrap((lead or "- ") + _plain(item), WIDTH, "  ")
                yield from ((line, "") for line in (first, *rest))
        case Table():
            yield from _table(block)
        case Folded(summary, blocks):
            yield summary, "strong"
            for inner in blocks:
                yield from _lines(inner)


def _plain(text: Text) -> str:
    return printable("".join(text))


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False) or [""]


def _table(table: Table) -> Iterator[tuple[str, str]]:
    """A name too long for its column keeps the line to itself, and its figures go on the next."""
    rows = [row._replace(cells=[*map(printable, row.cells)]) for row in (Row(table.header, tone="quiet"), *table.rows)]
    wide = table.align.index("*")
    widths = [max(len(row.cells[column]) for row in rows) for column in range(len(table.header))]
    indent = 1 + sum(widths[:wide]) + wide * len(GAP)
    after = sum(widths[wide + 1 :]) + len(GAP) * len(widths[wide + 1 :])
    widths[wide] = max(min(widths[wide], WIDTH - indent - after), len(table.header[wide]))

    for cells, detail, tone in rows:
        padded = [
            f"{cell:{align.replace('*', '<')}{width}}"
            for cell, align, width in zip(cells, table.align, widths, strict=True)
        ]
        left = " " + "".join(cell + GAP for cell in padded[:wide])
        right = "".join(GAP + cell for cell in padded[wide + 1 :]).rstrip()
        room = max(WIDTH - indent, 20)
        names = _wrap(cells[wide], room)
        if right and len(names[-1]) > widths[wide]:
            head, arrow, tail = names[-1].rpartition(" → ")
            names[-1:] = [head, f"→ {tail}"] if arrow and len(tail) + 2 <= widths[wide] else [names[-1], ""]
        names[-1] = names[-1].ljust(widths[wide]) + right
        for number, name in enumerate(names):
            yield ((" " * indent if number else left) + name).rstrip(), tone
        if detail:
            yield from ((" " * indent + line, "quiet") for line in _wrap(printable(detail), room))
