"""Whether a phase changed, and why."""

from __future__ import annotations

from collections import Counter

import numpy as np

from tracediff.diff.result import Cause, KernelRow, Phase, Verdict

LIKE_FACTOR = 0.35
"""Two slowdowns are alike within this share of each other."""
MOST = 0.7


def beyond(delta_us: float, interval_us: float | None, threshold_us: float) -> Verdict:
    """A change counts only if its whole interval lies beyond the threshold."""
    if abs(delta_us) - (interval_us or 0.0) <= threshold_us + 1e-9:
        return "unchanged"
    return "regression" if delta_us > 0 else "improvement"


def cause_of(phase: Phase, change_us: float) -> Cause:
    """What moved most, in the direction of `change_us`."""
    communication_us = sum(row.impact_us for row in phase.kernels if row.kernel_class == "communication")
    idle_us = phase.idle_delta_us if phase.judged_by == "step time" else 0.0
    parts: dict[Cause, float] = {
        "kernels": change_us - idle_us - communication_us,
        "communication": communication_us,
        "host": idle_us,
    }
    cause = max(parts, key=lambda part: parts[part] * change_us)
    return "uniform" if cause != "host" and phase.uniform_percent is not None and phase.slow_rank is None else cause


def uniform_percent(rows: list[KernelRow], change_us: float) -> float | None:
    """The like factor by which most kernel time changed, if that accounts for most of the change."""
    computing = [row for row in rows if row.kernel_class != "communication"]
    total_us = sum(row.base_us for row in computing)
    steady = [
        (row.current_call_us / row.base_call_us - 1, row)
        for row in computing
        if row.base_call_us and row.current_call_us
    ]
    if not steady:
        return None
    steady.sort(key=lambda pair: pair[0])
    so_far_us = np.cumsum([row.base_us for _, row in steady])
    factor = steady[int(np.argmax(so_far_us >= so_far_us[-1] / 2))][0]
    if factor * total_us * change_us < 0.4 * change_us**2:
        return None
    alike = [row for own, row in steady if abs(own / factor - 1) <= LIKE_FACTOR]
    if sum(row.base_us for row in alike) < MOST * total_us or sum(row.base_us > 0.01 * total_us for row in alike) < 3:
        return None
    # Every GEMM slower, and nothing else, is a library's doing and not the clock's.
    classes: Counter[str] = Counter()
    for row in alike:
        classes[row.kernel_class] += round(row.base_us * 1000)
    others = [(own, row) for own, row in steady if row.kernel_class != classes.most_common(1)[0][0]]
    others_us = sum(row.base_us for _, row in others)
    followed_us = sum(row.base_us for own, row in others if own / factor > 0.5)
    return 100 * factor if followed_us >= others_us / 2 else None
