"""Whether a phase changed, and why."""

from __future__ import annotations

import numpy as np

from tracediff.aggregate.arrays import ratio
from tracediff.diff.result import Cause, Phase, Verdict
from tracediff.parse.trace import Floats

LIKE_FACTOR = 0.5
"""Two slowdowns are alike within this share of each other."""
MOST = 0.7
MIN_BUSY_SHARE = 0.25
"""A step that is less busy counts as only so long when kernel time is judged."""
OFF_THE_CLOCK = ("communication", "memory")
"""Classes that follow a link or a bus more than the GPU's clock."""


def beyond(delta_us: float, interval_us: float | None, threshold_us: float) -> Verdict:
    """A change counts only if its whole interval lies beyond the threshold."""
    if abs(delta_us) - (interval_us or 0.0) <= threshold_us + 1e-9:
        return "unchanged"
    return "regression" if delta_us > 0 else "improvement"


def cause_of(phase: Phase, change_us: float, early_us: float) -> Cause:
    """What moved most, in the direction of `change_us`."""
    communication_us = sum(row.impact_us for row in phase.kernels if row.kernel_class == "communication")
    # What a slower kernel spends overlapping its successors is still its own doing.
    idle_us = phase.idle_delta_us - min(max(phase.overlap_delta_us - early_us, 0), max(phase.idle_delta_us, 0))
    idle_us = idle_us if phase.judged_by == "step time" else 0.0
    parts: dict[Cause, float] = {
        "kernels": change_us - idle_us - communication_us,
        "communication": communication_us,
        "host": idle_us,
    }
    cause = max(parts, key=lambda part: parts[part] * change_us)
    if phase.uniform_percent is None or phase.slow_rank is not None:
        return cause
    # A slower machine stretches the gaps along with the kernels.
    return "uniform" if cause != "host" or phase.uniform_percent * phase.percent > MOST * phase.percent**2 else cause


def uniform_percent(phase: Phase, change_us: float) -> float | None:
    """The like factor by which most kernel time changed, if that accounts for most of the change."""
    rows = [row for row in phase.kernels if row.base_call_us and row.current_call_us]
    time_us, delta_us, noise_us = (
        np.array([(r.base_us, r.per_call_delta_us, r.interval_us) for r in rows]).reshape(-1, 3).T
    )
    own, classes = ratio(delta_us, time_us), np.array([row.kernel_class for row in rows])
    total_us = sum(row.base_us for row in phase.kernels if row.kernel_class not in OFF_THE_CLOCK)
    votes = ~np.isin(classes, OFF_THE_CLOCK) & (time_us > 0.005 * total_us)
    if votes.sum() < 3:
        return None
    factor = _middle(own[votes], time_us[votes])
    stretched_us = total_us + time_us[~votes & (own * factor > factor**2 / 2)].sum()
    stretched_us += (phase.base_us - phase.base_busy_us) * (phase.idle_delta_us * change_us > change_us**2 / 2)
    if not 0.5 * change_us**2 <= factor * stretched_us * change_us <= 3 * change_us**2:
        return None
    alike = np.abs(own - factor) <= np.maximum(LIKE_FACTOR * abs(factor), ratio(noise_us, time_us))
    if time_us[alike & ~np.isin(classes, OFF_THE_CLOCK)].sum() < MOST * total_us:
        return None
    # One large kernel or every GEMM slower, and nothing else, is a library's doing and not the clock's.
    lead = max(sorted(set(classes[votes])), key=lambda name: time_us[votes & (classes == name)].sum())
    for others in (votes & (classes != lead), votes & (np.arange(len(rows)) != np.argmax(time_us * votes))):
        if others.any() and _middle(own[others], time_us[others]) / factor < 0.4:
            return None
    return 100 * factor


def _middle(factors: Floats, time_us: Floats) -> float:
    """A median in which large kernels weigh more, but one alone does not decide."""
    order = np.argsort(factors, kind="stable")
    so_far = np.cumsum(np.sqrt(time_us[order]))
    return float(factors[order[np.argmax(so_far >= so_far[-1] / 2)]])
