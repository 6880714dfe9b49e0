"""CPU time and memory of tracediff beside other tools: `python -m benchmarks.speed --help`."""
