"""Reduce one GPU's `Trace` to a small `Profile`: steps, phases, names, classes, shapes, overlap."""
