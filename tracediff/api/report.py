"""The result of `compare`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from tracediff.api.inputs import select
from tracediff.api.output import Output
from tracediff.api.selection import narrowed
from tracediff.diff.detail import PhaseDetail
from tracediff.diff.result import Comparison, Result, Verdict, overall
from tracediff.render import comparison as layout
from tracediff.render import wording
from tracediff.render.document import Block
from tracediff.render.records import Records, of_result

if TYPE_CHECKING:
    import pandas as pd

    from tracediff.api.run import Run


class Report(Output):
    """Displays itself in a notebook and prints as in the terminal. Tables are DataFrames; times are µs per step."""

    def __init__(
        self,
        result: Result,
        details: dict[str, dict[str, PhaseDetail]],
        runs_of: Callable[[str], tuple[list[Run], list[Run]]],
        redo: Callable[[list[str], int | Sequence[int]], Report],
    ) -> None:
        self.result = result
        self.details = details
        """By configuration and phase."""
        self._runs_of = runs_of
        """A configuration's base and current runs. They are read again if the report has several."""
        self._redo = redo

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    @property
    def notes(self) -> list[str]:
        several = len(self.result.comparisons) > 1
        return [f"{c.name}: " * several + note for c in self.result.comparisons for note in c.notes] + self.result.notes

    @property
    def errors(self) -> list[str]:
        """Why some configurations could not be read."""
        return [comparison.error for comparison in self.result.comparisons if comparison.error]

    @property
    def kernels(self) -> pd.DataFrame:
        return self._records().frame()

    @property
    def classes(self) -> pd.DataFrame:
        return of_result(self.result, "classes").frame()

    @property
    def phases(self) -> pd.DataFrame:
        return of_result(self.result, "phases").frame()

    @property
    def sizes(self) -> pd.DataFrame:
        return of_result(self.result, "sizes").frame()

    @property
    def ranks(self) -> pd.DataFrame:
        return of_result(self.result, "ranks").frame()

    @property
    def steps(self) -> pd.DataFrame:
        """Every step of both sides, as a mean over ranks, and whether it was compared."""
        import pandas as pd

        tables = [
            pd.DataFrame({"config": comparison.name, "phase": phase.phase, "side": side, **table})
            for comparison in self.result.comparisons
            for phase in comparison.phases
            for side, table in zip(("base", "current"), self.details[comparison.name][phase.phase].steps, strict=True)
        ]
        columns = [
            "config",
            "phase",
            "side",
            "run",
            "step",
            "batch",
            "tokens",
            "context",
            "time_us",
            "busy_us",
            "compared",
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)

    def filter(
        self,
        *,
        config: str | Sequence[str] | None = None,
        phase: str | Sequence[str] | None = None,
        kernel_class: str | Sequence[str] | None = None,
        rank: int | Sequence[int] | None = None,
    ) -> Report:
        """A narrower report. The verdict follows the phases that are left; a class only hides other rows."""
        names = select([comparison.name for comparison in self.result.comparisons], config)
        if rank is not None:
            return self._redo(names, rank).filter(phase=phase, kernel_class=kernel_class)
        comparisons = narrowed([c for c in self.result.comparisons if c.name in names], phase, kernel_class)
        comparisons = list(map(_judged_again, comparisons)) if phase else comparisons
        result = replace(self.result, comparisons=comparisons, verdict=overall_of(comparisons))

        def redo(names: list[str], rank: int | Sequence[int]) -> Report:
            return self._redo(names, rank).filter(phase=phase, kernel_class=kernel_class)

        return Report(result, self.details, self._runs_of, redo)

    def to_markdown(self, top: int | None = None) -> str:
        """For a GitHub issue. It always fits in one comment."""
        return layout.for_issue(self.result, top)

    def _document(self, top: int | None) -> list[Block]:
        return layout.for_terminal(self.result, top)

    def _records(self) -> Records:
        return of_result(self.result, "kernels")

    def _data(self) -> object:
        data = msgspec.to_builtins(self.result)
        for entry, comparison in zip(data["comparisons"], self.result.comparisons, strict=True):
            entry["summary"] = "".join(wording.headline(comparison))
        return data


def _judged_again(comparison: Comparison) -> Comparison:
    if comparison.verdict == "inconclusive":
        return comparison
    verdict = overall([phase.verdict for phase in comparison.phases])
    return replace(
        comparison,
        verdict=verdict,
        doubt="no selected phase can be compared" if verdict == "inconclusive" else None,
    )


def overall_of(comparisons: list[Comparison]) -> Verdict:
    """One configuration that could not be judged may hide a regression, so it is never outvoted by good news."""
    verdicts = [comparison.verdict for comparison in comparisons]
    return "inconclusive" if "inconclusive" in verdicts and "regression" not in verdicts else overall(verdicts)
