"""Compare two GPU profiler traces and name the kernels behind a regression."""
