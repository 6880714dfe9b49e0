import os
from pathlib import Path

import pytest

from tests import fetch_trace_processor


@pytest.fixture(scope="session")
def corpus():
    """The folder of real public traces, which is not part of the project."""
    folder = os.environ.get("TRACEDIFF_CORPUS")
    if not folder:
        pytest.skip("TRACEDIFF_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def no_download():
    """With the variable set, perfetto's own download is never reached."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEDIFF_TRACE_PROCESSOR", str(fetch_trace_processor.BINARY))
        yield


@pytest.fixture(scope="session")
def trace_processor():
    """The path of Google's real binary."""
    if not fetch_trace_processor.has_build():
        pytest.skip(fetch_trace_processor.NO_BUILD)
    return fetch_trace_processor.fetch()
