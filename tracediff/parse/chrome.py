"""The streaming reader for Chrome JSON."""

from __future__ import annotations

import struct
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from tracediff.errors import InputError, NotATraceError
from tracediff.parse.chrome_event import Event
from tracediff.parse.chrome_stream import CHUNK_BYTES, EventStream
from tracediff.parse.kineto import read_metadata
from tracediff.parse.roles import ROLE_OF_CATEGORY, Role, is_launch, is_step_operator, may_be_gemm
from tracediff.parse.slices import SliceKind, Slices, accept_loss, shapes_of
from tracediff.parse.source import Source
from tracediff.parse.trace import Events, Floats, Ints, Operator, ReadOptions, Recording

MAX_US = 4e15
"""Later than this, a time does not fit in 64 bits of nanoseconds beside a duration."""


def read(source: Source, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES) -> Recording:
    collector = _Collector(options.gpu_track)
    with source.open() as content:
        stream = EventStream(source.name, content, chunk_bytes)
        for events in stream:
            collector.add(events)
    if not stream.around.startswith(b"{") and not collector.saw_events and not stream.loss:
        raise NotATraceError(source.name, "not a trace: a JSON list without trace events")
    notes = accept_loss(source.name, stream.loss, options) if stream.loss else []
    recording = collector.finish(source.name).to_recording(source.name, options)
    recording.partial = bool(notes)
    recording.notes += notes
    if stream.repaired:
        recording.notes.append(f"Malformed events that were repaired or skipped: {stream.repaired:,}.")
    read_metadata(stream.around, recording)
    return recording


class _Numbering(dict[tuple[Any, ...], int]):
    """Gives each new key the next row of a list that several numberings share."""

    def __init__(self, rows: list[tuple[Any, ...]], *prefix: str) -> None:
        self.rows, self.prefix = rows, prefix

    def __missing__(self, key: tuple[Any, ...]) -> int:
        self[key] = len(self.rows)
        self.rows.append(self.prefix + key)
        return self[key]


class _Collector:
    """Packs the events that may matter into columns. This is the hot loop: one pass for each column."""

    def __init__(self, select: str | None) -> None:
        self.select = select
        self.slices = Slices()
        self.saw_events = False
        self.keys: list[tuple[Any, ...]] = []
        self.numberings: dict[tuple[str, str], _Numbering] = {}
        self.names: dict[str, str] = {}
        self.phases: list[str] = []
        self.kind, self.start_us, self.duration_us, self.correlation = (bytearray() for _ in range(4))

    def add(self, events: list[Event]) -> None:
        by_category = defaultdict(list)
        for event in events:
            by_category[event.cat].append(event)
        for category, group in by_category.items():
            self.slices.categories[category] += len(group)
            self.saw_events = self.saw_events or any(event.ph for event in group)
            role = Role.KERNEL if category == self.select else ROLE_OF_CATEGORY.get(category)
            if role is Role.IGNORED and group[0].ph not in ("B", "E"):
                continue
            complete = [event for event in group if event.ph == "X"]
            if len(complete) < len(group):
                self._add_rare(category, role, [event for event in group if event.ph != "X"])
            if role is Role.OPERATOR:
                self._add_operators(complete)
                complete = [event for event in complete if is_step_operator(event.name)]
            elif role is Role.LAUNCH:
                complete = [event for event in complete if is_launch(event.name)]
            if complete and role is not Role.IGNORED:
                self._pack(category, "X", role, complete)

    def _pack(self, category: str, phase: str, role: Role | None, events: list[Event]) -> None:
        number = self.numberings.setdefault((category, phase), _Numbering(self.keys, category, phase))
        if role is Role.LAUNCH:
            kinds = [number[e.name, e.pid, e.tid, (), e.args.kernel] for e in events]
        else:
            kinds = [number[e.name, e.pid, e.tid, e.args.grid] for e in events]
        if len(self.keys) > len(self.slices.kinds):
            self._describe_new_kinds(dict(zip(kinds, events, strict=True)))
        if role is None:
            correlations = [max(e.args.correlation, e.args.correlation_id) for e in events]
        else:
            correlations = [e.args.correlation for e in events]
        integers, floats = f"{len(events)}q", f"{len(events)}d"
        self.kind += struct.pack(integers, *kinds)
        self.start_us += struct.pack(floats, *[e.ts for e in events])
        self.duration_us += struct.pack(floats, *[e.dur for e in events])
        try:
            self.correlation += struct.pack(integers, *correlations)
        except struct.error:  # unsigned 64-bit ids
            self.correlation += struct.pack(integers, *[c if c < 0 else c % 2**63 for c in correlations])

    def _describe_new_kinds(self, examples: dict[int, Event]) -> None:
        for kind in range(len(self.slices.kinds), len(self.keys)):
            event = examples[kind]
            block: tuple[int, ...] = ()
            with suppress(msgspec.DecodeError):
                block = msgspec.json.decode(event.args.block, type=tuple[int, ...])
            name = self.names.setdefault(event.name, event.name)
            self.slices.kinds.append(
                SliceKind(event.cat, name, event.pid, event.tid, event.args.grid, block, event.args.kernel)
            )
            self.phases.append(event.ph)

    def _add_rare(self, category: str, role: Role | None, events: list[Event]) -> None:
        edges = []
        for event in events:
            if event.ph in ("B", "E"):
                edges.append(event)
            elif event.ph == "M" and event.name == "process_name":
                self.slices.process_names[str(event.pid)] = event.args.name
            elif event.ph == "M" and event.name == "thread_name":
                self.slices.thread_names[str(event.pid), str(event.tid)] = event.args.name
        for phase in "BE":
            if some := [event for event in edges if event.ph == phase]:
                self._pack(category, phase, role, some)

    def _add_operators(self, events: list[Event]) -> None:
        for e in events:
            if (dims := e.args.dims or e.args.old_dims) and may_be_gemm(e.name) and 0 <= e.ts + e.dur < MAX_US:
                start_ns = int(e.ts) * 1000 + round(e.ts % 1 * 1000)
                name = self.names.setdefault(e.name, e.name)
                inputs = shapes_of(bytes(dims), bytes(e.args.types))
                self.slices.operators.append(
                    Operator(name, start_ns, start_ns + round(e.dur * 1000), e.pid, e.tid, *inputs)
                )

    def finish(self, file: str) -> Slices:
        kind = np.frombuffer(self.kind, np.int64)
        start_us, duration_us = np.frombuffer(self.start_us), np.frombuffer(self.duration_us)
        impossible = ~((np.abs(start_us) < MAX_US) & (np.abs(duration_us) < MAX_US))
        if impossible.any():
            name = self.slices.kinds[kind[impossible.argmax()]].name
            raise InputError(file, f"the event {name[:80]!r} has no time, or one that is not a finite number")
        events = Events(kind, _to_ns(start_us), _to_ns(duration_us), np.frombuffer(self.correlation, np.int64))
        self.slices.events = self._pair_edges(events) if set(self.phases) - {"X"} else events
        return self.slices

    def _pair_edges(self, events: Events) -> Events:
        """Give each begin event the duration up to its end event."""
        phase = np.array(self.phases)[events.kind]
        keep = phase == "X"
        edges = np.flatnonzero(~keep)
        edges = edges[np.lexsort((phase[edges] == "B", events.start_ns[edges]))]
        tracks = [(str(kind.process), str(kind.thread)) for kind in self.slices.kinds]
        stacks: dict[tuple[str, str], list[int]] = defaultdict(list)
        early_end_ns: dict[tuple[str, str], list[int]] = defaultdict(list)
        columns = (edges, events.kind[edges], events.start_ns[edges])
        for row, kind, time_ns in zip(*(column.tolist() for column in columns), strict=True):
            track = tracks[kind]
            if self.phases[kind] == "E" and stacks[track]:
                begin = stacks[track].pop()
                keep[begin] = True
                events.duration_ns[begin] = time_ns - events.start_ns[begin]
            elif self.phases[kind] == "E":
                early_end_ns[track].append(time_ns)
            elif early_end_ns[track][-1:] == [time_ns]:  # ends sort first, even that of an empty slice
                keep[row] = True
                early_end_ns[track].pop()
            else:
                stacks[track].append(row)
        self.slices.unfinished = [events.kind[row] for stack in stacks.values() for row in stack]
        return events.take(keep)


def _to_ns(us: Floats) -> Ints:
    """Exact even for epoch times, where multiplying by 1000 would round."""
    whole = us.astype(np.int64)
    us -= whole
    us *= 1000
    whole *= 1000
    whole += np.rint(us, out=us).astype(np.int64)
    return whole
