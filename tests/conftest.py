import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of real public traces, which is not part of the project."""
    folder = os.environ.get("TRACEDIFF_CORPUS")
    if not folder:
        pytest.skip("TRACEDIFF_CORPUS is not set")
    return Path(folder)
