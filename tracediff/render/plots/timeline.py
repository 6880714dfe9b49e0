"""One typical step of each run, call by call, on one time axis."""

from __future__ import annotations

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracediff.diff.detail import StepCalls
from tracediff.diff.result import SIDES
from tracediff.errors import SelectionError
from tracediff.parse.trace import Floats
from tracediff.render.focus import Focus, cut_short, lead_us, stream_name
from tracediff.render.numbers import duration, unit_of
from tracediff.render.plots import style

MAX_LANES = 3
"""Further streams share the last lane."""
NEIGHBOURS = 4
"""Calls on either side of the one that a close-up is about."""
FAINT_SHARE = 0.1
"""Marked calls that take less of the step than this are drawn at least a hairline wide."""


def lanes(focus: Focus) -> int:
    return sum(min(len(np.unique(step.stream)), MAX_LANES) for step in focus.detail.typical)


def timeline(ax: Axes, focus: Focus, index: int | None = None) -> Axes:
    """Changed kernels are coloured by class, or all if none changed. `index`: a close-up of that row's call."""
    rows, steps = focus.phase.kernels, focus.detail.typical
    marked = [i for i, row in enumerate(rows) if row.notable] if index is None else [index]
    colours = np.tile(to_rgba(style.GREY, 0.35), (len(rows) + 1, 1))
    entries: dict[str, Artist] = {}
    for i in marked or range(len(rows)):
        colours[i] = to_rgba(style.CLASS_COLOURS[rows[i].kernel_class], 1 if index is None else 0.6)
        if any(i in step.row for step in steps):
            entries[rows[i].kernel_class + ", changed" * (bool(marked) and index is None)] = Patch(color=colours[i])
    if marked:
        entries["other kernels"] = Patch(facecolor=colours[-1])
    if index is None:
        entries["end of step"] = Line2D([], [], color=style.GREY, marker="|", markersize=9, linestyle="")

    zeros_us, (left_us, right_us) = _whole(steps) if index is None else _close_up(focus, index)
    divisor, unit = unit_of(right_us - left_us)
    span = (right_us - left_us) / divisor
    ticks: dict[float, str] = {}
    top = 0.0
    for side, step, zero_us in zip(SIDES, steps, zeros_us, strict=True):
        start_us = step.start_us - zero_us
        seen = np.flatnonzero((start_us <= right_us) & (start_us + step.duration_us >= left_us))
        seen = seen[np.argsort(np.isin(step.row[seen], marked), kind="stable")]  # marked ones on top
        streams, lane = np.unique(step.stream[seen], return_inverse=True)
        x = np.column_stack((start_us[seen], (start_us + step.duration_us)[seen])).clip(left_us, right_us) / divisor
        y = top + lane.clip(max=MAX_LANES - 1)
        is_marked = np.isin(step.row[seen], marked)
        if np.diff(x[is_marked]).sum() < FAINT_SHARE * span:
            x[is_marked, 1] = np.maximum(x[is_marked, 1], x[is_marked, 0] + span / 1500)
        _boxes(ax, x, y, colours[step.row[seen]], span)
        if index is not None:
            _name_boxes(ax, x, y, [step.names[n] for n in step.name[seen]], span)
        facts = [style.shortened(step.label, 60), f"rank {step.rank}" * (focus.comparison.base.ranks > 1)]
        caption = " · ".join(filter(None, (side, duration(step.time_us), *facts, cut_short(step))))
        ax.text(0, top - 0.5, caption, transform=ax.get_yaxis_transform(), va="bottom", fontsize=8.5, **style.PLAIN)
        for place, stream in enumerate(streams[:MAX_LANES].tolist()):
            shared = place == MAX_LANES - 1 and len(streams) > MAX_LANES
            name = f"{len(streams) - place} more" if shared else style.shortened(stream_name(step, stream), 20)
            ticks[top + place] = name
        bottom = top + max(min(len(streams), MAX_LANES), 1)
        if index is None:
            ax.vlines(step.time_us / divisor, top - 0.5, bottom - 0.5, style.GREY, linewidth=1.2)
        top = bottom + 0.9
    ax.set_yticks(list(ticks), list(ticks.values()), fontsize=8, **style.PLAIN)
    ax.set(xlim=(left_us / divisor, right_us / divisor), ylim=(top - 1.2, -1.3))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    style.scale(ax.xaxis, 8)
    style.legend(ax, entries, columns=max(int(style.inches(ax) / 1.4), 1))
    if index is None:
        return style.dress(ax, focus.titled("one typical step of each run"), f"time from the step's start ({unit})")
    title = focus.titled(f"around one call of {style.shortened(rows[index].name, 70)}")
    return style.dress(ax, title, f"time from the call's start ({unit})")


def _whole(steps: tuple[StepCalls, StepCalls]) -> tuple[list[float], tuple[float, float]]:
    end_us = max((step.start_us + step.duration_us).max(initial=step.time_us) for step in steps)
    return [0.0, 0.0], (-lead_us(steps), 1.005 * end_us or 1.0)


def _close_up(focus: Focus, index: int) -> tuple[list[float], tuple[float, float]]:
    """Each side's zero, at the row's middle call, and the window around it."""
    steps = focus.detail.typical
    calls = [np.flatnonzero(step.row == index) for step in steps]
    if not any(map(len, calls)):
        raise SelectionError(f"the typical steps hold no call of {focus.phase.kernels[index].name}")
    middles = [int(own[len(own) // 2]) if len(own) else None for own in calls]
    zeros_us, left_us, right_us = [], 0.0, 0.001
    for side, step in enumerate(steps):
        call = middles[side]
        if call is None:
            call = _after_like_call(step, steps[1 - side], middles[1 - side] or 0)
        zeros_us.append(float(step.start_us[call]) if len(step.row) else 0.0)
        near = slice(max(call - NEIGHBOURS, 0), call + NEIGHBOURS + 1)
        start_us = step.start_us[near] - zeros_us[-1]
        left_us, right_us = start_us.min(initial=left_us), (start_us + step.duration_us[near]).max(initial=right_us)
    return zeros_us, (left_us, right_us)


def _after_like_call(step: StepCalls, other: StepCalls, call: int) -> int:
    """Where the other side's call would stand: after the same occurrence of its nearest shared predecessor."""
    for before in range(call - 1, -1, -1):
        like = np.flatnonzero(step.name == other.name[before])
        if len(like):
            occurrence = np.count_nonzero(other.name[:before] == other.name[before])
            return min(int(like[: occurrence + 1][-1]) + 1, len(step.name) - 1)
    return 0


def _boxes(ax: Axes, x: Floats, y: Floats, colours: Floats, span: float) -> None:
    hairline = np.minimum(span / 1000, np.diff(x) / 5) * [0, 1]  # between calls, where there is room for one
    corners = np.stack(((x - hairline)[:, [0, 0, 1, 1]], y[:, None] + [-0.4, 0.4, 0.4, -0.4]), axis=2)
    many = len(x) > style.MAX_VECTOR_MARKS
    boxes = PolyCollection(list(corners), facecolors=colours, linewidths=0, snap=False, rasterized=many)
    ax.add_collection(boxes, autolim=False)


def _name_boxes(ax: Axes, x: Floats, y: Floats, names: list[str], span: float) -> None:
    free: dict[float, float] = {}
    for (left, right), lane, name in sorted(zip(x.tolist(), y.tolist(), names, strict=True)):
        left = max(left, free.get(lane, left))  # calls on one stream may overlap
        room = style.characters((right - left) / span * style.inches(ax), 7) - 1
        if room >= 6:
            free[lane] = right
            shown = style.shortened(name, room)
            ax.text((left + right) / 2, lane, shown, ha="center", va="center", fontsize=7, **style.NAME)
