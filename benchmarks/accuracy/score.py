"""Write a pair to files, compare them, and mark the answer. Plain summing by name is marked beside it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import tracediff
from benchmarks.accuracy.pairs import Pair


class Marks(NamedTuple):
    named: bool
    """The right first row or cause. Where nothing changed: no regression."""
    judged: bool
    """That, and the right verdict."""


def compare(pair: Pair, folder: Path) -> tracediff.Report:
    for side, builders in zip(("base", "current"), pair.sides, strict=True):
        for builder in builders:
            builder.write(folder / side / f"rank_{builder.rank}" / "trace.json", "event-per-line")
    report = tracediff.compare(folder / "base", folder / "current", jobs=1)
    assert isinstance(report, tracediff.Report)
    return report


def mark_report(pair: Pair, report: tracediff.Report) -> Marks:
    plant, comparison = pair.plant, report.result.comparisons[0]
    judged = comparison.verdict == plant.verdict
    if plant.verdict == "unchanged":
        return Marks(comparison.verdict != "regression", judged)
    if plant.verdict == "inconclusive" or not comparison.phases:
        return Marks(judged, judged)
    phase = comparison.phases[0]
    row = phase.kernels[0]
    named = set(plant.old) <= set(row.base_names) and set(plant.new) <= set(row.current_names)
    named &= bool(row.place) or not plant.place
    named &= phase.slow_rank == plant.slow_rank
    if plant.cause:
        named &= phase.cause == plant.cause
    return Marks(
        named, named and judged and (phase.cause == (plant.cause or "kernels") or plant.verdict != "regression")
    )


def mark_sums(pair: Pair) -> Marks:
    """Totals by name, ranked by their change, with a 1% threshold. Either name of a replacement counts."""
    totals: list[Counter[str]] = [Counter(), Counter()]
    for total, builders in zip(totals, pair.sides, strict=True):
        for work in (work for builder in builders for work in builder.work):
            total[work.kernel.name] += round(work.kernel.us * 1000)
    change = totals[1].total() / totals[0].total() - 1
    verdict = "regression" if change > 0.01 else "improvement" if change < -0.01 else "unchanged"
    plant, sign = pair.plant, -1 if pair.plant.verdict == "improvement" else 1
    if plant.verdict == "unchanged":
        return Marks(verdict != "regression", verdict == "unchanged")
    first = max(totals[0] | totals[1], key=lambda name: sign * (totals[1][name] - totals[0][name]))
    named = first in (*plant.old, *plant.new)
    return Marks(named, named and verdict == plant.verdict)
