"""Generated sample traces, and the trace builder that samples, tests and benchmarks share."""
