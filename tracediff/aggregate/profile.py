"""One rank, reduced to what every report needs. A snapshot stores these, so a change here is a format change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tracediff.parse.artifacts import TraceFile
from tracediff.parse.trace import Bools, Floats, Ints, Size

COMPARED_PHASES = ("prefill", "mixed", "decode", "verify", "draft", "step", "all")
PHASES = (*COMPARED_PHASES, "dummy", "capture", "unattributed")
NO_NAME = -1
"""In place of a neighbour at either end of a stream, or of a shape that is not known."""


class Columns:
    """A table of NumPy columns of equal length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(t)[name] for t in tables]) for name in vars(tables[0])})


@dataclass
class Steps(Columns):
    """In launch order. Sizes are NaN where unknown. Work outside every step is a last, "unattributed" row."""

    phase: Ints
    """Index into `PHASES`."""
    batch: Floats
    tokens: Floats
    context: Floats
    """Σ query length × KV length over the requests."""
    padded_batch: Floats
    """The batch that the replayed graph was captured for."""
    size_hint: Floats
    """The grid of the first norm kernel, which follows the token count where no label gives it."""
    start_ns: Ints
    time_ns: Ints
    """From its first work on the main stream to the next step's, less `wait_ns`."""
    wait_ns: Ints
    tail_ns: Ints
    """The gap between its work and the next step."""
    last: Bools
    """No step follows, so it ends with its own work."""
    launches: Ints
    lost_launches: Ints
    """Kernel or graph launches whose GPU work is not in the trace."""
    graph_kernels: Ints


@dataclass
class Sites(Columns):
    """A site is a kernel at one place in a phase's layers, known by its neighbours on the stream."""

    phase: Ints
    name: Ints
    before: Ints
    after: Ints
    shape: Ints
    """One of its shapes, which differ in M alone."""
    gap_before_ns: Floats
    gap_after_ns: Floats
    """Means over its calls. Negative where neighbours overlap."""
    example_ns: Ints
    """When a typical call began."""


@dataclass
class Cells(Columns):
    """Totals for each step and site that has any calls."""

    step: Ints
    site: Ints
    calls: Ints
    time_ns: Ints
    hidden_ns: Ints
    """The part during which another stream's work takes precedence. The rest is exposed."""
    overlap_ns: Ints
    """The part of the exposed time during which its predecessor on the stream was still running."""


@dataclass
class Collectives(Columns):
    """Every communication call, by step and then by start."""

    step: Ints
    site: Ints
    duration_ns: Ints


@dataclass
class Calls(Columns):
    step: Ints
    site: Ints
    stream: Ints
    start_ns: Ints
    duration_ns: Ints


class Shape(NamedTuple):
    """Of an [M, K] by [K, N] product. What the trace does not tell is None or empty."""

    m: int | None
    n: int
    k: int
    dtype: str = ""
    """Of the first matrix, by PyTorch's name."""
    batch: int = 1
    bias: bool | None = None


class GemmUse(NamedTuple):
    phase: str
    name: int
    shape: int
    calls: int
    """GEMMs, not kernels: a helper such as a split-K reduction adds time but no calls."""
    time_ns: int


class LaunchSize(NamedTuple):
    name: int
    grid: Size
    block: Size
    calls: int
    time_ns: int


@dataclass
class Profile:
    file: TraceFile
    file_name: str
    """For reports: without the folders above what the user gave."""
    gpu: int
    """Which of the file's GPUs."""
    rank: int | None
    metadata: dict[str, str]
    notes: list[str]
    partial: bool
    inferred: bool
    """The steps come from the kernels, not from labels."""
    kernel_count: int
    kernel_time_ns: int
    """Raw totals of kernel dispatches, before anything is clipped or left out."""
    names: list[str]
    streams: list[str]
    labels: list[str]
    """One for each step."""
    shapes: list[Shape]
    gemms: list[GemmUse]
    launch_sizes: list[LaunchSize]
    steps: Steps
    sites: Sites
    cells: Cells
    collectives: Collectives
    typical: Calls
    """One step for each phase and size band, call by call."""
