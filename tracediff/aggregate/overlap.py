"""Who owns each instant where work overlaps: compute before communication, then the busiest stream."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tracediff.parse.trace import Bools, Ints


def share_time(stream: Ints, start_ns: Ints, duration_ns: Ints, communicates: Bools) -> tuple[Ints, Ints]:
    """Exposed time, and the part of it that overlaps earlier work on the same stream.

    The rows are listed stream by stream. Exposed time less overlap adds up to the time that the GPU was busy.
    """
    end_ns = start_ns + duration_ns
    own_start_ns = start_ns.copy()
    edges = np.searchsorted(stream, np.arange(stream[-1] + 2)).tolist()
    for a, b in pairwise(edges):
        if b - a > 1:
            np.maximum(start_ns[a + 1 : b], np.maximum.accumulate(end_ns[a : b - 1]), out=own_start_ns[a + 1 : b])
    np.minimum(own_start_ns, end_ns, out=own_start_ns)
    overlap_ns = own_start_ns - start_ns
    if stream[0] == stream[-1]:
        return duration_ns, overlap_ns
    visible_ns = _visible(stream + communicates * len(edges), own_start_ns, end_ns)
    overlap_ns[(visible_ns == 0) & (end_ns > own_start_ns)] = 0
    return visible_ns + overlap_ns, overlap_ns


def _visible(lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """Each lane in turn keeps its time, which is then cut out of the clock that the later lanes run on."""
    visible_ns = np.zeros(len(lane), np.int64)
    rows = np.arange(len(lane))
    while len(rows):
        mine = lane == lane.min()
        begins, lengths = start_ns[mine], end_ns[mine] - start_ns[mine]
        visible_ns[rows[mine]] = lengths
        rows, lane, start_ns, end_ns = rows[~mine], lane[~mine], start_ns[~mine], end_ns[~mine]
        begins, lengths = np.append(0, begins[lengths > 0]), np.append(0, lengths[lengths > 0])
        before = np.cumsum(lengths) - lengths
        for time_ns in (start_ns, end_ns):
            last = np.searchsorted(begins[1:], time_ns, "right")
            time_ns -= before[last] + (time_ns - begins[last]).clip(0, lengths[last])
    return visible_ns
