"""Describe a run step by step, then write it in any format that tracediff reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

HOST_PID = 4242
MAIN_STREAM = 7


class Kernel(NamedTuple):
    name: str
    us: float
    stream: int = MAIN_STREAM
    gap_us: float = 0.0
    """Idle time before it. Negative, it starts before its predecessor ends."""
    grid: tuple[int, int, int] | None = None
    op: tuple[str, list[list[int]]] | None = None
    """The launching operator and its input dimensions, recorded for eager launches."""
    category: str = "kernel"
    lost: bool = False
    """It is launched and takes its time, but the profiler has no record of it."""


class Work(NamedTuple):
    kernel: Kernel
    start_us: float
    correlation: int


class Span(NamedTuple):
    """A launch call, a label or an operator on the host."""

    name: str
    start_us: float
    us: float
    thread: int = HOST_PID
    correlation: int = 0
    dims: list[list[int]] | None = None


@dataclass
class Builder:
    """One GPU and its host process. The host runs ahead: a label closes before its kernels start."""

    rank: int = 0
    world_size: int = 1
    gpu: str = "AMD Instinct MI355X"
    metadata: dict[str, object] = field(default_factory=dict)
    now_us: float = 1_000_000.0
    work: list[Work] = field(default_factory=list)
    launches: list[Span] = field(default_factory=list)
    labels: list[Span] = field(default_factory=list)
    operators: list[Span] = field(default_factory=list)
    host_us: float = 0.0

    def step(
        self,
        label: str | list[str] | None,
        kernels: list[Kernel],
        *,
        graph: bool = False,
        idle_us: float = 0.0,
        thread: int = HOST_PID,
    ) -> Builder:
        """Launch `kernels` under `label` (a list nests, outermost first), then leave the GPU idle.

        A kernel on a side stream starts where the main stream stands and runs beside what follows.
        """
        opened_us = self.host_us = max(self.host_us + 0.1, self.now_us - 500)
        self.host_us += 0.1
        if graph:
            self._launch("hipGraphLaunch", thread)
        ends_us = {MAIN_STREAM: self.now_us}
        for kernel in kernels:
            if not graph:
                if kernel.op:
                    self.operators.append(Span(kernel.op[0], self.host_us, 0.04, thread, dims=kernel.op[1]))
                self._launch("hipLaunchKernel" if kernel.category == "kernel" else "hipMemcpyAsync", thread)
            start_us = max(ends_us[MAIN_STREAM], ends_us.get(kernel.stream, 0)) + kernel.gap_us
            if not kernel.lost:
                self.work.append(Work(kernel, start_us, len(self.launches)))
            ends_us[kernel.stream] = start_us + kernel.us
        self.host_us += 0.1
        for depth, text in enumerate([label] if isinstance(label, str) else label or []):
            inset_us = depth * 0.01
            self.labels.append(Span(text, opened_us + inset_us, self.host_us - opened_us - 2 * inset_us))
        self.now_us = max(ends_us.values()) + idle_us
        return self

    def _launch(self, name: str, thread: int) -> None:
        self.launches.append(Span(name, self.host_us + 0.01, 0.02, thread, len(self.launches) + 1))
        self.host_us += 0.05

    def write(self, path: Path, layout: str = "kineto", python_frames: int = 0) -> Path:
        """As Chrome JSON, gzipped if the name ends in `.gz`."""
        from sample_traces.write_chrome import write_chrome

        return write_chrome(self, path, layout, python_frames)
