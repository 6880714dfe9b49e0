"""Where a file's bytes lie: on disk or inside an archive, gzipped or not."""

from __future__ import annotations

import io
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from isal import igzip, isal_zlib

from tracediff.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    """Small and picklable, so that any worker that shares the files can open it."""

    path: str
    member: str | None = None
    size: int = 0
    """Stored bytes, for progress and scheduling."""

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, inflated. Faults in reading it become an `InputError`.

        A gzip stream that is cut short raises `EOFError`, which a reader may catch to keep what it has.
        """
        try:
            with ExitStack() as stack:
                stored = cast(io.BufferedReader, self._open_stored(stack))
                if stored.peek(2)[:2] == GZIP_MAGIC:
                    yield cast(IO[bytes], stack.enter_context(igzip.IGzipFile(fileobj=stored)))
                else:
                    yield stored
        except EOFError:
            raise InputError(self.name, "the gzip data is cut short") from None
        except (igzip.BadGzipFile, isal_zlib.error, zlib.error, zipfile.BadZipFile, tarfile.TarError) as e:
            raise InputError(self.name, f"the compressed data is damaged ({e})") from None
        except OSError as e:
            raise InputError(self.name, (e.strerror or str(e)).lower()) from None

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The content as a plain file, for libraries that need one. A copy is temporary."""
        with self.open() as stream:
            if self.member is None and not isinstance(stream, igzip.IGzipFile):
                yield Path(self.path)
                return
            with tempfile.TemporaryDirectory(prefix="tracediff-") as folder:
                copy = Path(folder, "trace")
                with copy.open("wb") as out:
                    shutil.copyfileobj(stream, out)
                yield copy

    def _open_stored(self, stack: ExitStack) -> IO[bytes]:
        if self.member is None:
            return stack.enter_context(Path(self.path).open("rb"))
        if zipfile.is_zipfile(self.path):
            return stack.enter_context(stack.enter_context(zipfile.ZipFile(self.path)).open(self.member))
        member = stack.enter_context(tarfile.open(self.path)).extractfile(self.member)  # noqa: SIM115
        return cast(IO[bytes], member)
