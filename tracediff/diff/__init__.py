"""Compare `Profile`s: match steps, pair kernels, estimate noise, reach a verdict. Pure functions."""
