"""M, N, K and data type of GEMM calls, where the trace holds them. A shape is never guessed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tracediff.aggregate.profile import NO_NAME, Shape
from tracediff.aggregate.work import Timeline
from tracediff.parse.trace import Bools, Ints, Operator, no_ints


@dataclass
class GemmCalls:
    """The rows of the work whose shape is known."""

    shapes: list[Shape]
    row: Ints
    shape: Ints
    is_first: Bools
    """False for the further kernels of one GEMM, such as a split-K reduction."""


def find_shapes(timeline: Timeline) -> GemmCalls:
    trace, work = timeline.trace, timeline.work
    found = sorted(((op, shape) for op in trace.operators if (shape := _shape_of(op))), key=lambda p: p[0].start_ns)
    shapes = sorted({shape for _, shape in found})
    if not found:
        return GemmCalls([], no_ints(), no_ints(), np.zeros(0, bool))
    index = {shape: number for number, shape in enumerate(shapes)}
    rows = np.flatnonzero(timeline.names_of_class("gemm")[work.name] & (work.launch >= 0))
    when_ns = trace.launches.start_ns[work.launch[rows]]
    op = np.searchsorted([op.start_ns for op, _ in found], when_ns, "right") - 1
    inside = (op != NO_NAME) & (when_ns <= np.array([op.end_ns for op, _ in found])[op])
    rows, op = rows[inside], op[inside]
    return GemmCalls(shapes, rows, np.array([index[shape] for _, shape in found])[op], np.diff(op, prepend=-1) != 0)


def _shape_of(op: Operator) -> Shape | None:
    first = {"aten::mm": 0, "aten::addmm": 1}.get(op.name)
    if first is None or [len(dims) for dims in op.dims[first : first + 2]] != [2, 2]:
        return None
    a, b = op.dims[first : first + 2]
    return Shape(math.prod(a[:-1]), b[1], a[-1])
