"""Narrow a result to some phases and classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from tracediff.api.options import listed, not_found
from tracediff.diff.result import Comparison
from tracediff.diff.summary import RunSummary

T = TypeVar("T", Comparison, RunSummary)


def narrowed(
    configurations: list[T], phase: str | Sequence[str] | None, kernel_class: str | Sequence[str] | None
) -> list[T]:
    phases, classes = listed(phase), listed(kernel_class)
    known = [own.phase for configuration in configurations for own in configuration.phases]
    _check("phase", phases, known)

    def rows(every: list[Any]) -> list[Any]:
        return [row for row in every if not classes or row.kernel_class in classes]

    kept = [[own for own in c.phases if not phases or own.phase in phases] for c in configurations]
    _check("class", classes, [row.kernel_class for own in kept for one in own for row in one.classes])
    return [
        replace(
            configuration,
            phases=[replace(one, kernels=rows(one.kernels), classes=rows(one.classes)) for one in own],
        )
        for configuration, own in zip(configurations, kept, strict=True)
    ]


def _check(kind: str, wanted: list[str], known: list[str]) -> None:
    if missing := [name for name in wanted if name not in known]:
        raise not_found(kind, missing[0], known)
