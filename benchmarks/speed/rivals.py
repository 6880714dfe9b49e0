"""The other ways to sum kernel time by name, as commands over the same files."""

from __future__ import annotations

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

from benchmarks.speed.measure import Command

GROUP_BY = "SELECT name, count(*), sum(dur) FROM slice WHERE category LIKE 'kernel%' GROUP BY name"
JSON_LOAD = """
import collections, gzip, json, sys
for path in sys.argv[1:]:
    totals = collections.Counter()
    for event in json.load(gzip.open(path))["traceEvents"]:
        if event.get("cat", "").lower() == "kernel":
            totals[event["name"]] += event["dur"]
    print(totals.most_common(10))
"""
HTA = """
import pathlib, sys, tempfile
from hta.trace_diff import TraceDiff
with tempfile.TemporaryDirectory() as folder:
    sides = [pathlib.Path(folder, side) for side in ("base", "current")]
    paths = [pathlib.Path(path).resolve() for path in sys.argv[1:]]
    for number, path in enumerate(paths):
        side = sides[2 * number // len(paths)]
        side.mkdir(exist_ok=True)
        (side / f"{number}.json.gz").symlink_to(path)
    print(TraceDiff.compare_traces(*map(str, sides)).head())
"""


def loose_files(paths: list[Path]) -> list[Path]:
    """None of the rivals reads an archive of traces, so they get it unpacked for free."""
    files = []
    for path in paths:
        if path.suffix == ".zip" and not path.with_suffix("").exists():
            zipfile.ZipFile(path).extractall(path.with_suffix(""))
        files += sorted(path.with_suffix("").rglob("*.gz")) if path.suffix == ".zip" else [path]
    return files


def trace_processor(binary: Path, files: list[Path], query: str = GROUP_BY) -> Command:
    return ["sh", "-c", 'b=$1 q=$2; shift 2; for f; do "$b" -Q "$q" "$f" || exit; done', "sh", binary, query, *files]


def json_load(files: list[Path]) -> Command:
    return [sys.executable, "-c", JSON_LOAD, *files]


def holistic_trace_analysis(folder: Path, files: list[Path]) -> Command:
    home = folder / "hta-environment"
    if not (home / "complete").exists():
        venv.create(home, clear=True, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "-q", "HolisticTraceAnalysis", "pandas<3"], check=True)
        (home / "complete").touch()
    return [home / "bin/python", "-c", HTA, *files]
