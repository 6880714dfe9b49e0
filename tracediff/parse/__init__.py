"""Find trace files and read each into the same `Trace`. Knows nothing of phases or classes."""
