"""Results as flat tables with fixed columns, for CSV and DataFrames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from tracediff.diff.result import ClassRow, KernelRow, Phase, RankRow, Result, SizeRow
from tracediff.diff.summary import PhaseSummary, Summary, Usage

if TYPE_CHECKING:
    import pandas as pd

_ROWS: dict[str, type[Struct]] = {
    "kernels": KernelRow,
    "classes": ClassRow,
    "sizes": SizeRow,
    "ranks": RankRow,
}
_NESTED = {*_ROWS, "base_example", "current_example", "base_launches", "current_launches"}


class Records(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(self.rows, columns=self.columns)
        return frame.astype({c: float for c in self.columns if c.endswith(("_us", "percent")) or c == "share"})


def flatten(kind: type[Struct], keys: Sequence[str], rows: Iterable[tuple[Sequence[object], Struct]]) -> Records:
    """One record for each struct, after the values of the `keys` that it lies under."""
    fields = [
        pair
        for pair in zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True)
        if pair[0] not in _NESTED
    ]
    columns = [*keys, *(column for column, _ in fields)]
    return Records(
        columns,
        [dict(zip(columns, [*under, *(getattr(row, f) for _, f in fields)], strict=True)) for under, row in rows],
    )


def of_result(result: Result, table: str) -> Records:
    """`table` is "phases", or one of a phase's lists."""
    phases = [(comparison.name, phase) for comparison in result.comparisons for phase in comparison.phases]
    if table == "phases":
        return flatten(Phase, ["config"], (([name], phase) for name, phase in phases))
    return flatten(
        _ROWS[table],
        ["config", "phase"],
        (([n, p.phase], row) for n, p in phases for row in getattr(p, table)),
    )


def of_summary(summary: Summary, table: str) -> Records:
    """`table` is "phases", "kernels" or "classes"."""
    phases = [(run.name, phase) for run in summary.runs for phase in run.phases]
    if table == "phases":
        return flatten(PhaseSummary, ["config"], (([name], phase) for name, phase in phases))
    records = flatten(Usage, ["config", "phase"], (([n, p.phase], row) for n, p in phases for row in getattr(p, table)))
    unused = ("name", "names", "library") if table == "classes" else ()
    return records._replace(columns=[column for column in records.columns if column not in unused])
