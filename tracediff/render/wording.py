"""The sentences on top of a report. Each rests on a row below it."""

from __future__ import annotations

from collections import defaultdict

from tracediff.diff.remarks import steps_of
from tracediff.diff.result import Comparison, KernelRow, Phase, Result
from tracediff.diff.verdict import MIN_BUSY_SHARE
from tracediff.render.document import Code, Strong, Text
from tracediff.render.numbers import count, duration, durations, percent, plural, share

_CLASS_WORDS = {"gemm": "GEMM", "moe": "MoE", "kv_cache": "KV-cache", "other": ""}
WORTH_SAYING = 0.02
"""Of step time."""


def ordered_phases(comparison: Comparison) -> list[Phase]:
    """Those behind the verdict first, and among them the one that cost or saved most over the run."""

    def weight(phase: Phase) -> tuple[bool, bool, bool, float]:
        changed = phase.verdict in ("regression", "improvement")
        step_us = abs(change_us(phase)) if changed else phase.base_us
        total_us = step_us * min(phase.base_steps, phase.current_steps)
        return phase.verdict == comparison.verdict, changed, phase.verdict != "inconclusive", total_us

    return sorted(comparison.phases, key=weight, reverse=True)


def change_us(phase: Phase) -> float:
    return phase.delta_us if phase.judged_by == "step time" else phase.impact_us


def lead_row(phase: Phase) -> KernelRow | None:
    return next((row for row in phase.kernels if row.significant and row.impact_us * change_us(phase) > 0), None)


def headline(comparison: Comparison) -> Text:
    word = Strong(f"{comparison.verdict.capitalize()}:")
    if comparison.error or comparison.verdict == "inconclusive":
        return [word, f" {comparison.error or comparison.doubt}".rstrip(".") + "."]
    lead, *others = ordered_phases(comparison)
    stalls = [f" {phase.stalls}" for phase in (lead, *others) if phase.stalls][:1]
    if comparison.verdict == "unchanged":
        steady = [phase for phase in (lead, *others) if phase.verdict == "unchanged"]
        moves = ", ".join(
            f"{phase.phase if len(steady) > 1 else ''} {with_interval(phase)}".strip() for phase in steady
        )
        beyond_noise = any(p.interval_us is not None and abs(p.delta_us) > p.interval_us for p in steady)
        change = "change clearly beyond the threshold" if beyond_noise else "significant change"
        return [
            word,
            f" no {change} in {_steps(lead) if len(steady) == 1 else 'any phase'} ({moves}).",
            *([f" However,{stalls[0]}"] if stalls else _unseen_row(steady)),
        ]
    text = [word, f" {_movement(lead)}. ", *_cause(lead, comparison)]
    if changed := [phase for phase in others if phase.verdict in ("regression", "improvement")]:
        text.append(f" Also, {'; '.join(_movement(phase, brief=True) for phase in changed)}.")
    return text + stalls


def _unseen_row(phases: list[Phase]) -> list[str]:
    """A kernel that clearly slowed, though noise or other changes keep it from the verdict."""
    for phase in phases:
        row = next(iter(phase.kernels), None)
        if row and row.significant and row.impact_us - row.interval_us > WORTH_SAYING * phase.base_us:
            return [" However, ", Code(row.name), f" alone adds {duration(row.impact_us)} to a {phase.unit}."]
    return []


def with_interval(phase: Phase) -> str:
    if phase.interval_us is None or not phase.base_us:
        return percent(phase.percent, signed=True)
    return f"{percent(phase.percent, signed=True)} ±{percent(100 * phase.interval_us / phase.base_us)}"


def _steps(phase: Phase) -> str:
    return "the trace" if phase.phase == "all" else steps_of(phase.phase)


def _movement(phase: Phase, brief: bool = False) -> str:
    way = "slower" if phase.verdict == "regression" else "faster"
    if phase.judged_by == "kernel time":
        where = {"all": "in the trace", "step": "per step"}.get(phase.phase, f"per {phase.phase} {phase.unit}")
        total = f"kernels take {duration(abs(phase.impact_us))} {'more' if phase.impact_us > 0 else 'less'} {where}"
        times = durations(phase.base_us, phase.current_us)
        return total if brief else f"{total}, though {_why_unseen(phase)} ({times})"
    text = f"{_steps(phase)} {'is' if phase.phase == 'all' else 'are'} {percent(abs(phase.percent))} {way}"
    return text if brief else f"{text} ({durations(phase.base_us, phase.current_us)})"


def _why_unseen(phase: Phase) -> str:
    """Why step time does not show what the kernels do."""
    if phase.delta_us / phase.impact_us > 0.5:
        idle = phase.base_busy_us < MIN_BUSY_SHARE * phase.base_us
        return "the GPU is mostly idle" if idle else "step time is too noisy to show it"
    by_overlap = abs(phase.overlap_delta_us) > abs(phase.idle_delta_us)
    if phase.impact_us > 0:
        return f"{'overlap' if by_overlap else 'idle time'} takes it up"
    return f"{'less overlap' if by_overlap else 'idle time'} offsets it"


def _cause(phase: Phase, comparison: Comparison) -> list[str]:
    waited = sum(row.waiting_delta_us for row in phase.kernels) > 0.1 * change_us(phase)
    where = (
        "" if phase.slow_rank is None else f" on rank {phase.slow_rank}" + ", which the other ranks wait for" * waited
    )
    row = lead_row(phase)
    if phase.uniform_percent is not None:
        way = "slower" if phase.uniform_percent > 0 else "faster"
        return [
            f"Most kernels are {way} by a like factor, about {abs(phase.uniform_percent):.0f}%: "
            "look at clocks, power or the machine, not at one kernel."
        ]
    idle_share = phase.idle_delta_us / phase.delta_us if phase.judged_by == "step time" else 0.0
    if phase.cause == "host" or (phase.verdict == "improvement" and idle_share > 0.5):
        more = "more" if phase.idle_delta_us > 0 else "less"
        blame = ": the step is host-bound or waiting, and no kernel is to blame" if phase.cause else ""
        return [f"The GPU is idle for {duration(abs(phase.idle_delta_us))} {more}{where}{blame}."]
    if phase.judged_by == "step time" and -phase.overlap_delta_us / phase.delta_us > 0.5:
        return [
            f"Kernels overlap their neighbours for {duration(abs(phase.overlap_delta_us))} "
            f"{'less' if phase.delta_us > 0 else 'more'}."
        ]
    if row is None:
        return [
            "None of the kernels shown explains it."
            if _narrowed(phase)
            else "No single kernel stands out from its noise."
        ]
    part = row.share or 0.0
    alike = sum(other.share or 0.0 for other in phase.kernels if other.significant and (other.share or 0.0) > 0)
    if alike > 1.5 and (part < alike / 2 or alike - part > 1):  # a share of the net change would overstate it
        return [
            "Many kernels changed, both ways. The largest part is ",
            Code(row.name),
            f" ({duration(row.impact_us, signed=True)}){where}.",
        ]
    same_class = sum(
        other.share or 0.0 for other in phase.kernels if other.kernel_class == row.kernel_class and other.significant
    )
    if part < 0.5 <= same_class:
        kind = _CLASS_WORDS.get(row.kernel_class, row.kernel_class) or "unclassed"
        return [f"Several {kind} kernels explain {_part(same_class)}, led by ", Code(row.name), f"{where}."]
    text = [f"{_subject(row)} explains {_part(part)}: ", Code(row.name), f"{_how(row, bool(where))}{where}."]
    if phase.cause == "communication" and min(comparison.base.ranks, comparison.current.ranks) == 1:
        text.append(" That may be waiting for a slow or host-bound rank, which one rank cannot show.")
    return text


def _narrowed(phase: Phase) -> bool:
    """Whether rows are hidden, as by `--class`."""
    return abs(phase.impact_us - sum(row.impact_us for row in phase.kernels)) >= 0.05


def _part(fraction: float) -> str:
    return "all of it" if fraction > 0.995 else f"{share(fraction)} of it"


def _subject(row: KernelRow) -> str:
    kind = _CLASS_WORDS.get(row.kernel_class, row.kernel_class)
    if row.change == "replaced":
        return f"One {kind if kind == 'GEMM' else f'{kind} kernel'.strip()} replacement"
    adjective = {"added": "new", "removed": "removed"}.get(row.change, "")
    return " ".join(filter(None, ("One", adjective, kind, "kernel")))


def _how(row: KernelRow, on_one_rank: bool) -> str:
    waited_for = any(fact.startswith("other ranks wait") for fact in row.evidence)
    if row.change == "calls":
        return f" is called {count(row.current_calls)} times instead of {count(row.base_calls)}"
    if row.change == "unchanged":
        less = "less" if row.impact_us > 0 else "more"
        return f" is {less} even across the ranks" if waited_for else f" overlaps other work {less}"
    if row.change not in ("slower", "faster") or not row.base_call_us or not row.current_call_us:
        return ""
    if abs(row.current_calls - row.base_calls) > 0.1 * row.base_calls:
        calls = f"{count(row.base_calls)} → {count(row.current_calls)}"
        return f" takes {durations(row.base_us, row.current_us)}, in {calls} calls"
    if on_one_rank or waited_for:  # its mean over the ranks understates it
        return f" is {row.change}"
    return f" is {abs(row.current_call_us / row.base_call_us - 1):.0%} {row.change} per call"


def short_cause(comparison: Comparison) -> str:
    """For a table of configurations."""
    if comparison.error or comparison.verdict == "inconclusive":
        return "could not be read" if comparison.error else comparison.doubt or ""
    if comparison.verdict == "unchanged":
        return "new stalls, not in the verdict" * any(phase.stalls for phase in comparison.phases)
    phase = ordered_phases(comparison)[0]
    row = lead_row(phase)
    if phase.uniform_percent is not None:
        return "all kernels alike (clocks, power or machine)"
    if phase.cause == "host" or row is None:
        if abs(phase.idle_delta_us) > abs(phase.delta_us) / 2:
            return "GPU idle time (host)"
        return "none of the kernels shown" if _narrowed(phase) else "no single kernel"
    return Code(row.name)


def overview(result: Result) -> Text:
    words = {
        "regression": "regressed",
        "improvement": "improved",
        "unchanged": "unchanged",
        "inconclusive": "inconclusive",
        "error": "could not be read",
    }
    states = ["error" if comparison.error else comparison.verdict for comparison in result.comparisons]
    tally = ", ".join(f"{states.count(state)} {word}" for state, word in words.items() if state in states)
    return [
        Strong(f"{result.verdict.capitalize()}:"),
        f" of {plural(len(states), 'configuration')}, {tally}.",
    ]


def shared_causes(result: Result) -> list[Text]:
    """Causes that several regressed configurations have in common."""
    found: dict[str, set[str]] = defaultdict(set)
    for comparison in result.comparisons:
        if comparison.verdict == "regression":
            rows = (
                row
                for phase in comparison.phases
                if phase.cause in ("kernels", "communication")
                for row in phase.kernels
            )
            for cause in (
                short_cause(comparison),
                *(Code(r.name) for r in rows if r.significant and (r.share or 0) >= 0.25),
            ):
                found[cause].add(comparison.name)
    regressed = sum(comparison.verdict == "regression" for comparison in result.comparisons)
    shared = sorted(
        ((cause, len(names)) for cause, names in found.items() if len(names) > 1), key=lambda pair: -pair[1]
    )
    return [[cause, f" is a cause in {n} of the {regressed} regressed configurations."] for cause, n in shared[:5]]


def phase_title(phase: Phase, comparison: Comparison) -> str:
    steps = f"{phase.base_steps:,} vs {phase.current_steps:,} {phase.unit}s"
    verdict = phase.verdict.replace("inconclusive", "not judged")
    ranks = {comparison.base.ranks, comparison.current.ranks}
    parts = [
        phase_name(phase.phase, phase.inferred),
        f"{verdict} ({durations(phase.base_us, phase.current_us)}, {with_interval(phase)})",
        "" if phase.phase == "all" else steps,
        phase.size,
        plural(max(ranks), "rank") * (ranks != {1}),
    ]
    return " · ".join(filter(None, parts))


def phase_name(phase: str, inferred: bool) -> str:
    return {"all": "whole trace"}.get(phase, phase) + " (inferred)" * (inferred and phase != "unattributed")


def row_detail(row: KernelRow) -> str:
    """The evidence and whereabouts of a row, as small print."""
    libraries = row.base_library or "unknown", row.current_library or "unknown"
    parts = [
        " → ".join(libraries) if row.base_names and row.current_names and len(set(libraries)) > 1 else "",
        row.shape,
        row.place and f"only {row.place}",
        ", ".join(row.evidence),
        f"own time {duration(row.delta_us, signed=True)}"
        * (abs(row.delta_us - row.impact_us) > 0.2 * abs(row.delta_us) + row.interval_us),
    ]
    return " · ".join(filter(None, parts))
