"""Plant changes in real steps and count how often the report names them. See docs/accuracy.md."""
