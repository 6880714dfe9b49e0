"""Everything that tracediff raises on purpose. The message is written for the user."""


class TraceDiffError(Exception):
    """Bad input or usage."""


class InputError(TraceDiffError):
    """A file that cannot be used. The message names the file and the cause."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, cause)
        self.file = file
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class NotATraceError(InputError):
    """A sound file of another kind, such as a log. Inside a folder it is passed over."""


class NoGpuWorkError(InputError):
    """A sound trace with host events only. Inside a folder it is passed over."""


class SelectionError(TraceDiffError, LookupError):
    """A configuration, phase, class, rank or kernel that is not there."""
