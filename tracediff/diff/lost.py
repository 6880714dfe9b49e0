"""Tell kernels that the profiler lost, and captures of unequal length, from a change of speed."""

from __future__ import annotations

from tracediff.diff.cleaning import LeftOut
from tracediff.diff.matching import Match
from tracediff.diff.result import Phase
from tracediff.diff.run import Run

SIDES = ("base", "current")


def lost_kernels(phase: Phase, runs: tuple[Run, Run], match: Match, left_out: tuple[LeftOut, LeftOut]) -> str | None:
    """What shows that one side lacks kernels that ran."""

    def mean(column: str) -> list[float]:
        return [float(w.weight @ vars(run.steps)[column]) for run, w in zip(runs, match[:2], strict=True)]

    calls, graph = mean("calls"), mean("graph_kernels")
    unanswered = [
        lost / (launches or 1) for lost, launches in zip(mean("lost_launches"), mean("launches"), strict=True)
    ]
    damaged = [
        own.damaged / (len(run.steps) + sum(vars(own).values())) for own, run in zip(left_out, runs, strict=True)
    ]
    for side, name in enumerate(SIDES):
        other = 1 - side
        if damaged[side] > max(0.5, damaged[other] + 0.2):
            return f"{damaged[side]:.0%} of the {name} run's {phase.phase} steps lack kernels that were launched"
        if unanswered[side] > unanswered[other] + 0.02 and calls[side] < 0.99 * calls[other]:
            return f"{unanswered[side]:.0%} of the {name} run's launches in {phase.phase} steps have no kernel"
        if graph[side] < 0.97 * graph[other] and calls[side] < 0.97 * calls[other] and _holes(phase, side):
            return (
                f"the {name} run's graphs show {graph[side]:,.0f} kernels a step against {graph[other]:,.0f}, "
                "with nothing in their place"
            )
    return None


def _holes(phase: Phase, side: int) -> bool:
    """Code that drops a kernel gets faster. A profiler that drops kernels leaves idle time, or thins out all."""
    sign = 1 if side else -1
    kept = [row for row in phase.kernels if "→" not in row.name]
    fewer = [
        row
        for row in kept
        if sign * (row.base_calls - row.current_calls) > 0.01 * max(row.base_calls, row.current_calls)
    ]
    lost_calls = sign * sum(row.base_calls - row.current_calls for row in fewer)
    net_calls = sign * sum(row.base_calls - row.current_calls for row in phase.kernels)
    if not fewer or not 0.9 * net_calls < lost_calls < 1.1 * net_calls:
        return False
    vanished_us = -sign * sum(row.impact_us for row in fewer)
    left_idle = len(fewer) > 1 and sign * phase.idle_delta_us > vanished_us / 2 > 0
    all_calls = sum(max(row.base_calls, row.current_calls) for row in phase.kernels)
    thinned = sum(max(row.base_calls, row.current_calls) for row in fewer) > 0.6 * all_calls and len(fewer) >= min(
        3, len(kept)
    )
    return left_idle or (thinned and phase.phase != "draft")  # the number of draft passes is a setting


def unequal_work(phase: Phase) -> bool:
    """Whole traces in which most kernels ran more often on one side."""
    shared = [row.current_calls / row.base_calls for row in phase.kernels if row.base_calls and row.current_calls]
    most = max(sum(factor > 1.02 for factor in shared), sum(factor < 0.98 for factor in shared))
    return most >= max(3, 0.7 * len(shared))
