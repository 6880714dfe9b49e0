"""`compare`: from what the user gave to a `Report`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack, cast

from tracediff.aggregate.reduce import Settings
from tracediff.api.benchmark import Benchmark
from tracediff.api.inputs import Contents, Unread, select
from tracediff.api.loading import Loaded, load_batches
from tracediff.api.options import Options, Path, settings_of
from tracediff.api.report import Report, overall_of
from tracediff.api.run import Run, open_input
from tracediff.diff.comparison import compare_runs
from tracediff.diff.result import Comparison, Result
from tracediff.errors import TraceDiffError
from tracediff.parse.layout import differ_in_workload, pair_names

if TYPE_CHECKING:
    from tracediff.api.tables import TableReport

Given = Path | Run | Sequence[Path | Run]
"""One run or artifact, or several repetitions of it."""
Sides = list[list[Contents]]


def compare(
    base: Given,
    current: Given,
    *,
    threshold: float = 1.0,
    regression_report: Path | None = None,
    results: tuple[Path, Path] | None = None,
    changelog: tuple[Path, Path, str] | None = None,
    **options: Unpack[Options],
) -> Report | TableReport:
    """Compare two runs, two artifacts configuration by configuration, or two sets of timing tables.

    `threshold` is the least change that counts, in percent of step time. `regression_report` or `results` (base
    and current) are serving results to explain. `changelog` is two versions of one, and the config key.
    """
    check_threshold(threshold)
    settings = settings_of(options)
    benchmark = Benchmark(regression_report, results, changelog)  # read first: a fault should not cost minutes
    with ExitStack() as stack:
        sides = open_sides(base, current, stack)
        if not any(contents.holds_tables() for side in sides for contents in side):
            return _compare_traces(base, current, sides, threshold, settings, options, benchmark)
        if regression_report or results or changelog:
            raise TraceDiffError("serving results and changelogs go with traces, not with timing tables")
        from tracediff.api.tables import report_tables

        return report_tables(sides, threshold).filter(config=options.get("config"))


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold < math.inf:
        raise TraceDiffError(f"the threshold is a percentage, zero or more, not {threshold}")


def _compare_traces(
    base: Given,
    current: Given,
    opened: Sides,
    threshold: float,
    settings: Settings,
    options: Options,
    benchmark: Benchmark,
) -> Report:
    result = Result(verdict="inconclusive", threshold_percent=threshold, comparisons=[])
    details = {}
    kept: dict[str, tuple[list[Run], list[Run]]] = {}
    with each_pair(opened, settings, options) as pairs:
        for name, *sides in pairs:
            if failed := [run.error_text for side in sides for run in side if run.error]:
                result.comparisons.append(
                    Comparison(name=name, verdict="inconclusive", error=failed[0], notes=[str(failed[0])])
                )
                continue
            a, b = ([run.profiles for run in side] for side in sides)
            comparison, details[name] = compare_runs(name, a, b, settings.rules, threshold)
            comparison.notes += [note for side in sides for run in side for note in run.notes]
            result.comparisons.append(comparison)
            if len(pairs.batches) == 1:
                kept[name] = _as_runs(name, sides, settings)
    result.verdict, result.notes, result.skipped = overall_of(result.comparisons), pairs.notes, pairs.skipped
    benchmark.add_to(result)
    again: Options = {**options, "executor": None}

    def runs_of(name: str) -> tuple[list[Run], list[Run]]:
        if name not in kept:
            with (
                ExitStack() as stack,
                each_pair(open_sides(base, current, stack), settings, {**again, "config": name}) as pairs,
            ):
                _, *sides = next(iter(pairs))
            kept.clear()
            kept[name] = _as_runs(name, sides, settings)
        return kept[name]

    def redo(names: list[str], rank: int | Sequence[int]) -> Report:
        sides = runs_of(names[0]) if len(names) == 1 else (base, current)
        narrower: Options = {**again, "config": names, "rank": rank}
        return cast(Report, compare(*sides, threshold=threshold, **narrower))

    return Report(result, details, runs_of, redo)


def _as_runs(name: str, sides: Sequence[list[Loaded]], settings: Settings) -> tuple[list[Run], list[Run]]:
    base, current = ([Run({name: run}, settings, []) for run in side] for side in sides)
    return base, current


@dataclass
class Pairs:
    """Iterate for each configuration's name, base runs and current runs."""

    batches: dict[str, tuple[list[Unread], list[Unread]]]
    notes: list[str]
    skipped: list[tuple[str, str]]
    loaded: Iterator[list[Loaded]] = field(init=False)

    def __iter__(self) -> Iterator[tuple[str, list[Loaded], list[Loaded]]]:
        for (name, (base, _)), runs in zip(self.batches.items(), self.loaded, strict=True):
            for run in runs:
                if run.error and len(self.batches) == 1:
                    raise run.error
                self.skipped += run.skipped
            yield name, runs[: len(base)], runs[len(base) :]


def open_sides(base: Given, current: Given, stack: ExitStack) -> Sides:
    sides = [
        [
            open_input(given, stack)
            for given in (side if isinstance(side, Iterable) and not isinstance(side, str) else [side])
        ]
        for side in (base, current)
    ]
    if not all(sides):
        raise TraceDiffError("each side needs at least one run")
    return sides


@contextmanager
def each_pair(sides: Sides, settings: Settings, options: Options) -> Iterator[Pairs]:
    a, b = map(_repetitions, sides)
    partners, *alone = pair_names(list(a), list(b))
    chosen = set(select([*a, *b], options.get("config")))
    if not partners and 1 in (len(a), len(b)):  # a single run goes with the one configuration that is selected
        partners, *alone = pair_names(*([name for name in side if name in chosen or len(side) == 1] for side in (a, b)))
    batches = {name: (a[old], b[name]) for old, name in partners if {old, name} & chosen}
    notes = [
        f"Only in {side}, so not compared: {', '.join(names)}."
        for side, own in zip(("base", "current"), alone, strict=True)
        if (names := [name for name in own if name in chosen])
    ]
    if odd := next((pair for pair in partners if pair[1] in batches and differ_in_workload(*pair)), None):
        notes.append(f"{odd[0]} is compared with {odd[1]}, though the names give different models or sizes.")
    pairs = Pairs(batches, notes, [file for side in sides for contents in side for file in contents.skipped])
    if not batches:
        advice = " Select the single run's partner with --config." * (1 in (len(a), len(b)))
        raise TraceDiffError(f"no configuration is on both sides. {' '.join(notes)}{advice}")
    with load_batches([x + y for x, y in batches.values()], settings, options) as pairs.loaded:
        yield pairs


def _repetitions(side: list[Contents]) -> dict[str, list[Unread]]:
    """Each configuration's runs, under the name by which it was first met."""
    found: dict[str, list[Unread]] = {}
    for contents in side:
        partners, _, new = pair_names(list(found), list(contents.runs))
        for first, name in [*partners, *zip(new, new, strict=True)]:
            found.setdefault(first, []).append(contents.runs[name])
    return found
