"""The kernel table of one phase: each row's figures, its noise, and what kind of change it is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracediff.aggregate.arrays import factorize, ratio, sum_by
from tracediff.aggregate.profile import Columns
from tracediff.diff.catalog import Catalog
from tracediff.diff.links import Usage
from tracediff.diff.matching import Match
from tracediff.diff.noise import StepCalls, over_calls, over_steps
from tracediff.diff.pairing import Pairing, Row, pair_kernels
from tracediff.diff.result import Change, KernelRow
from tracediff.diff.run import Run
from tracediff.diff.typical import TypicalStep
from tracediff.parse.trace import Floats, Ints

KERNEL_NOISE = 0.02
"""Between two runs of the same code, a kernel's mean moves by up to this much of itself."""
MAX_TABLE_CELLS = 1 << 19


@dataclass
class Figures(Columns):
    """Weighted means per step, by site or by row."""

    calls: Floats
    time_us: Floats
    impact_us: Floats
    overlap_us: Floats
    waiting_us: Floats
    hidden_us: Floats

    def summed(self, group: Ints, size: int) -> Figures:
        return Figures(*(sum_by(group, column, size) for column in vars(self).values()))


class Intervals(NamedTuple):
    """Half-widths for each row."""

    own_us: Floats
    impact_us: Floats
    over_calls: bool


class KernelTable:
    """Rows are numbered as in `pairing.rows`; `used` lists those that have any calls."""

    def __init__(self, runs: tuple[Run, Run], match: Match, catalog: Catalog) -> None:
        self.runs, self.match, self.catalog = runs, match, catalog
        self.by_site: list[Figures] = []
        for run, weighing in zip(runs, match[:2], strict=True):
            weight = weighing.weight[run.cells.step]
            weighted = Figures(*(vars(run.cells)[name] * weight for name in Figures.__annotations__))
            self.by_site.append(weighted.summed(run.cells.site, len(catalog.site_name)))
        self.pairing: Pairing = pair_kernels(catalog, *(Usage(own.calls, own.time_us) for own in self.by_site))
        self.size = len(self.pairing.rows)
        self.base, self.current = (
            own.summed(row, self.size) for own, row in zip(self.by_site, self.pairing.row_of, strict=True)
        )
        self.used: Ints = np.flatnonzero((self.base.calls != 0) | (self.current.calls != 0))
        self.impact_us = self.current.impact_us - self.base.impact_us

    def sites(self, side: int) -> dict[int, list[int]]:
        """Each row's sites on one side, costliest first."""
        figures = self.by_site[side]
        found: dict[int, list[int]] = {row: [] for row in self.used.tolist()}
        used = np.flatnonzero(figures.calls)
        used = used[np.argsort(-figures.time_us[used], kind="stable")]
        for site, row in zip(used.tolist(), self.pairing.row_of[side][used].tolist(), strict=True):
            found.setdefault(row, []).append(site)
        return found

    def early_start_us(self, typical: tuple[TypicalStep, TypicalStep]) -> Floats:
        """The part of each row's impact that is only starting earlier and waiting for its predecessor (PDL)."""
        overlap_us = self.current.overlap_us - self.base.overlap_us
        if not overlap_us.any():
            return overlap_us
        start_to_start, end_to_end, gaps_us = [], [], []
        for run, figures, row_of, step in zip(self.runs, self.by_site, self.pairing.row_of, typical, strict=True):
            before_us, after_us = _mean_gaps_us(run, int(step.profile.steps.phase[step.step]), self.catalog)
            call_us = ratio(figures.time_us, figures.calls)
            start_to_start.append(call_us + after_us)
            end_to_end.append(call_us + before_us)
            gaps_us.append(sum_by(row_of, figures.calls * before_us, self.size))
        # Overlap grows as well when kernels end later. Then starts keep their distances, and ends do not.
        calls = np.minimum(self.by_site[0].calls, self.by_site[1].calls).clip(0)
        starts_moved, ends_moved = (calls @ np.abs(own[1] - own[0]) for own in (start_to_start, end_to_end))
        if starts_moved < ends_moved / 2:
            return np.zeros(self.size)
        # A kernel that now overlaps its predecessor has taken in the gap between them too.
        earlier_us = gaps_us[0] - gaps_us[1]
        overlaps = (np.abs(overlap_us) > 0.1 * np.abs(self.impact_us)) | (gaps_us[0] * gaps_us[1] < 0)
        took_gap = overlaps & (earlier_us * overlap_us > overlap_us**2)
        early_us: Floats = np.where(took_gap, earlier_us, overlap_us)
        return early_us.clip(np.minimum(self.impact_us, 0), np.maximum(self.impact_us, 0))

    def intervals(self, typical: tuple[TypicalStep, TypicalStep]) -> Intervals:
        own = self._over_steps([run.cells.time_us - run.cells.waiting_us for run in self.runs])
        if own is None:
            a, b = (
                StepCalls(row_of[self.catalog.sites_of(profile)[calls.site]], calls.site, calls.duration_ns / 1000)
                for row_of, (profile, _, _, calls) in zip(self.pairing.row_of, typical, strict=True)
            )
            own = over_calls(a, b, self.size)
            shown = ratio(self.base.impact_us + self.current.impact_us, self.base.time_us + self.current.time_us)
            return Intervals(own, own * shown.clip(0, 1), over_calls=True)
        alike = all(np.array_equal(run.cells.time_us, run.cells.impact_us) for run in self.runs)
        impact = None if alike else self._over_steps([run.cells.impact_us for run in self.runs])
        return Intervals(own, own if impact is None else impact, over_calls=False)

    def _over_steps(self, values: list[Floats]) -> Floats | None:
        intervals = np.zeros(self.size)
        width = max(MAX_TABLE_CELLS // max(len(run.steps) for run in self.runs), 1)
        column = [
            np.searchsorted(self.used, row)[run.cells.site]
            for row, run in zip(self.pairing.row_of, self.runs, strict=True)
        ]
        for first in range(0, len(self.used), width):
            rows = self.used[first : first + width]
            tables = []
            for run, own, value in zip(self.runs, column, values, strict=True):
                here = np.flatnonzero((own >= first) & (own < first + len(rows)))
                slot = run.cells.step[here] * len(rows) + own[here] - first
                tables.append(sum_by(slot, value[here], len(run.steps) * len(rows)).reshape(-1, len(rows)))
            found = over_steps(self.match, tables[0], tables[1], (self.runs[0].steps.run, self.runs[1].steps.run))
            if found is None:
                return None
            intervals[rows] = found
        return intervals

    def call_us_by_step(self, side: int, row: int) -> Floats:
        """The row's mean call in each compared step that has any."""
        run = self.runs[side]
        mine = (self.pairing.row_of[side] == row)[run.cells.site] & self.match[:2][side].used[run.cells.step]
        steps, step = factorize(run.cells.step[mine])
        return ratio(*(sum_by(step, column[mine], len(steps)) for column in (run.cells.time_us, run.cells.calls)))


def _mean_gaps_us(run: Run, phase: int, catalog: Catalog) -> tuple[Floats, Floats]:
    """The gap before and after a call at each site, over all ranks."""
    count, before_ns, after_ns = np.zeros((3, len(catalog.site_name)))
    for profile in run.profiles:
        own = profile.sites.phase == phase
        site = catalog.sites_of(profile)[own]
        count[site] += 1
        before_ns[site] += profile.sites.gap_before_ns[own]
        after_ns[site] += profile.sites.gap_after_ns[own]
    return ratio(before_ns, 1000 * count), ratio(after_ns, 1000 * count)


def judge_rows(table: KernelTable, intervals: Intervals, early_us: Floats, threshold_us: float) -> dict[int, KernelRow]:
    """A row for each number in use, still without names and evidence."""
    base, current = table.base, table.current
    larger_us = np.maximum(base.time_us - base.waiting_us, current.time_us - current.waiting_us)
    floor_us = np.minimum(KERNEL_NOISE * larger_us, threshold_us)
    own_interval_us, interval_us = (np.hypot(own, floor_us) for own in intervals[:2])
    own_us = current.time_us - base.time_us - (current.waiting_us - base.waiting_us) - early_us
    # One step cannot show the noise of a kernel with few calls, such as a copy from the host.
    least_us = threshold_us / (4 if intervals.over_calls else 10)
    significant = np.abs(table.impact_us - early_us) > np.maximum(interval_us, least_us) + 1e-9
    rows = {}
    for row in table.used.tolist():
        calls = float(base.calls[row]), float(current.calls[row])
        times = float(base.time_us[row]), float(current.time_us[row])
        call_us = [us / count if count > 0 else None for us, count in zip(times, calls, strict=True)]
        per_call_us = 0.0 if call_us[0] is None or call_us[1] is None else (call_us[1] - call_us[0]) * sum(calls) / 2
        moved_us = own_us[row] if abs(own_us[row]) > own_interval_us[row] + 1e-9 else 0.0
        change = _change(table.pairing.rows[row], calls, moved_us, per_call_us, times[1] - times[0])
        rows[row] = KernelRow(
            name="",
            base_names=[],
            current_names=[],
            kernel_class="other",
            change=change,
            base_calls=round(calls[0], 9),
            current_calls=round(calls[1], 9),
            base_us=times[0],
            current_us=times[1],
            delta_us=times[1] - times[0],
            impact_us=float(table.impact_us[row]),
            significant=bool(significant[row]),
            interval_us=float(interval_us[row]),
            notable=bool(
                significant[row]
                or (
                    change != "unchanged" and (larger_us[row] if change == "replaced" else abs(moved_us)) > threshold_us
                )
            ),
            base_call_us=call_us[0],
            current_call_us=call_us[1],
            per_call_delta_us=per_call_us,
            waiting_delta_us=float(current.waiting_us[row] - base.waiting_us[row]),
        )
    return rows


def _change(row: Row, calls: tuple[float, float], moved_us: float, per_call_us: float, delta_us: float) -> Change:
    if row.lost:
        renamed = not moved_us and "same family" in row.evidence
        return "unchanged" if renamed else "replaced"
    if not all(calls):
        return "added" if calls[1] else "removed"
    if not moved_us:
        return "unchanged"
    if abs(delta_us - per_call_us) > abs(per_call_us):
        return "calls"
    return "slower" if moved_us > 0 else "faster"
