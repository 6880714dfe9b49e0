"""Stored `Profile`s: a zip of JSON and NumPy `.npy` files. docs/snapshots.md describes the format."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracediff.aggregate.profile import (
    Calls,
    Cells,
    Collectives,
    Columns,
    GemmUse,
    LaunchSize,
    Profile,
    Shape,
    Sites,
    Steps,
)
from tracediff.errors import InputError
from tracediff.parse.artifacts import SNAPSHOT_INDEX, TraceFile
from tracediff.parse.source import Source

FORMAT_VERSION = 1
_TABLES: dict[str, type[Columns]] = {
    "steps": Steps,
    "sites": Sites,
    "cells": Cells,
    "collectives": Collectives,
    "typical": Calls,
}
_FAULTS = (zipfile.BadZipFile, msgspec.DecodeError, KeyError, ValueError, EOFError, OSError, zlib.error)


class _Facts(msgspec.Struct):
    """The part of a profile that is not columns."""

    file: TraceFile
    file_name: str
    gpu: int
    rank: int | None
    metadata: dict[str, str]
    notes: list[str]
    partial: bool
    inferred: bool
    kernel_count: int
    kernel_time_ns: int
    names: list[str]
    streams: list[str]
    labels: list[str]
    shapes: list[Shape]
    gemms: list[GemmUse]
    launch_sizes: list[LaunchSize]


class _Index(msgspec.Struct):
    format_version: int


class _Entry(msgspec.Struct):
    name: str
    profiles: int


def write_snapshot(out: IO[bytes], configurations: Iterable[tuple[str, list[Profile]]]) -> None:
    """One configuration at a time, so that memory does not grow with their number."""
    with zipfile.ZipFile(out, "w") as archive:

        def member(name: str) -> IO[bytes]:
            info = zipfile.ZipInfo(name)  # without a date, equal runs give equal bytes
            info.compress_type = zipfile.ZIP_DEFLATED
            return archive.open(info, "w")

        def add_json(name: str, value: object) -> None:
            with member(name) as stream:
                stream.write(msgspec.json.encode(value))

        add_json(SNAPSHOT_INDEX, _Index(FORMAT_VERSION))
        entries: list[_Entry] = []
        for name, profiles in configurations:
            for number, profile in enumerate(profiles):
                folder = f"{len(entries)}/{number}"
                facts = _Facts(*(getattr(profile, field) for field in _Facts.__struct_fields__))
                facts.file = replace(facts.file, source=replace(facts.file.source, copy=None))
                add_json(f"{folder}/profile.json", facts)
                for table in _TABLES:
                    for column, values in vars(getattr(profile, table)).items():
                        with member(f"{folder}/{table}/{column}.npy") as stream:
                            np.save(stream, _narrow(values), allow_pickle=False)
            entries.append(_Entry(name, len(profiles)))
        add_json("configurations.json", entries)


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype != np.int64:
        return values
    return values.astype(np.min_scalar_type(-1 - int(np.abs(values).max(initial=0))))


@dataclass
class Snapshot:
    name: str
    archive: zipfile.ZipFile
    entries: list[_Entry]

    @classmethod
    def open(cls, source: Source, plain: Path) -> Snapshot:
        """The caller closes `archive`."""
        try:
            archive = zipfile.ZipFile(plain)
            version = msgspec.json.decode(archive.read(SNAPSHOT_INDEX), type=_Index).format_version
            if version != FORMAT_VERSION:
                archive.close()
                raise InputError(
                    source.name,
                    f"the snapshot has format version {version}, from a newer tracediff than this one, which reads "
                    f"version {FORMAT_VERSION}; upgrade tracediff",
                )
            return cls(
                source.name,
                archive,
                msgspec.json.decode(archive.read("configurations.json"), type=list[_Entry]),
            )
        except _FAULTS as error:
            raise InputError(source.name, f"the snapshot is cut short or damaged ({error})") from None

    def profiles(self, configuration: int) -> list[Profile]:
        try:
            return [self._profile(f"{configuration}/{n}") for n in range(self.entries[configuration].profiles)]
        except _FAULTS as error:
            raise InputError(self.name, f"the snapshot is damaged ({error})") from None

    def _profile(self, folder: str) -> Profile:
        def column(path: str) -> NDArray[Any]:
            with self.archive.open(f"{folder}/{path}.npy") as stream:
                values = np.lib.format.read_array(stream, allow_pickle=False)
            return values.astype(np.int64) if values.dtype.kind == "i" else values

        facts = msgspec.json.decode(self.archive.read(f"{folder}/profile.json"), type=_Facts)
        tables: dict[str, Any] = {
            name: table(*(column(f"{name}/{field.name}") for field in fields(table)))  # type: ignore[arg-type]
            for name, table in _TABLES.items()
        }
        return Profile(**msgspec.structs.asdict(facts), **tables)
