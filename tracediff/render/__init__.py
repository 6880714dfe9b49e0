"""One module for each output. They share one wording and one number format, and compute nothing."""
