"""A comparison as one self-contained page: the report, then for each phase its plots and its whole kernel table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tracediff.diff.result import KernelRow, Result
from tracediff.render import comparison as layout
from tracediff.render import html, kernel, wording
from tracediff.render.document import Block, Row, Table
from tracediff.render.focus import Details, Focus, phases_of, worst_first
from tracediff.render.numbers import duration, durations
from tracediff.render.plots import figures

TABLE_BYTES = 1_200_000
"""Of all the kernel tables of one configuration. Several share three times as much."""
ROW_BYTES = 1500
"""Of a row's markup and figures, without its names."""
MAX_PLOTS = 12
"""Each takes about a tenth of a second. Several configurations share three times as many."""


class Section(NamedTuple):
    focus: Focus
    plots: list[figures.Svg]
    rows: list[KernelRow]
    sizes: Table


def page(result: Result, details: Details, top: int | None) -> str:
    comparisons = worst_first(result)
    several = len(comparisons) > 1
    phases = [phases_of(comparison, details) for comparison in comparisons]
    allowance = 3 if several else 1
    table_bytes = allowance * TABLE_BYTES // max(sum(map(len, phases)), 1)
    plots: dict[int, list[figures.Svg]] = {id(focus): [] for own in phases for focus in own}
    for number, (focus, panel) in zip(range(allowance * MAX_PLOTS), _wanted(phases), strict=False):
        plots[id(focus)].append(figures.inline_svg(panel, salt=str(number)))
    configurations = [
        (
            comparison,
            _alone(result, comparison.name, top) if several else [],
            [Section(focus, plots[id(focus)], _rows(focus, table_bytes), _sizes(focus)) for focus in own],
        )
        for comparison, own in zip(comparisons, phases, strict=True)
    ]
    return html.render(
        "report.j2",
        blocks=layout.document(result, layout.Depth(tables=0)) if several else layout.for_terminal(result, top),
        verdict=result.verdict,
        anchors={comparison.name: f"config-{n}" for n, comparison in enumerate(comparisons) if several},
        configurations=configurations,
        wording=wording,
        kernel=kernel,
    )


def _alone(result: Result, name: str, top: int | None) -> list[Block]:
    own = [comparison for comparison in result.comparisons if comparison.name == name]
    return layout.for_terminal(replace(result, comparisons=own, notes=[], changelog_key=None), top)


def _wanted(phases: list[list[Focus]]) -> Iterator[tuple[Focus, figures.Panel]]:
    """Most wanted first: all of the leading phase, then the first plot of each other one, then their second."""
    changed = [focus for own in phases for focus in own if focus.changed or (len(phases) == 1 and focus is own[0])]
    panels = [[(focus, panel) for panel in figures.panels(focus)] for focus in changed]
    if panels:
        yield from panels[0]
    for place in range(max(map(len, panels), default=0)):
        yield from (own[place] for own in panels[1:] if place < len(own))


def _rows(focus: Focus, budget_bytes: int) -> list[KernelRow]:
    """Those that moved most and fit, in their ranked order."""
    rows, chosen = focus.phase.kernels, []
    for index in focus.leading():
        chosen.append(index)
        names = {*rows[index].base_names[: kernel.MAX_NAMES], *rows[index].current_names[: kernel.MAX_NAMES]}
        budget_bytes -= ROW_BYTES + sum(min(len(name), kernel.MAX_NAME_CHARACTERS) for name in names) * 5 // 4
        if budget_bytes < 0:
            break
    return [rows[index] for index in sorted(chosen)]


def _sizes(focus: Focus) -> Table:
    table = Table(["size", "steps", "step time", "Δ step", "verdict"], "*>>><")
    for row in focus.phase.sizes:
        steps = f"{row.base_steps:,} vs {row.current_steps:,}"
        cells = [row.size, steps, durations(row.base_us, row.current_us), duration(row.delta_us, signed=True)]
        table.rows.append(Row([*cells, row.verdict], tone=row.verdict))
    return table
