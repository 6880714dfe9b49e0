"""python -m benchmarks.accuracy CORPUS [--first-seed N] [--pairs N] [--noisiest]"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.accuracy import real
from benchmarks.accuracy.pairs import make_pair
from benchmarks.accuracy.score import Marks, compare, mark_report, mark_sums
from tracediff.render.wording import headline

Tally = dict[str, list[tuple[Marks, Marks]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--first-seed", type=int, default=900_000)
    parser.add_argument("--pairs", type=int, default=1200)
    parser.add_argument("--noisiest", action="store_true", help="take all noise from the noisiest real pair")
    args = parser.parse_args()

    steps = [real.read_step(args.corpus, *step) for step in real.STEPS]
    measured = [real.measure_noise(args.corpus, files) for files in real.SAME_CODE]
    noises = [max(measured, key=lambda noise: noise.run)] if args.noisiest else real.pool_runs(measured)
    changed: Tally = defaultdict(list)
    unchanged: Tally = defaultdict(list)
    for seed in range(args.first_seed, args.first_seed + args.pairs):
        pair = make_pair(seed, steps, noises)
        with tempfile.TemporaryDirectory() as folder:
            report = compare(pair, Path(folder))
        marks = mark_report(pair, report), mark_sums(pair)
        groups = ["all", f"kind: {pair.kind}", f"workload: {pair.workload}"]
        if pair.plant.verdict in ("regression", "improvement"):
            groups.append("size: under 4%" if pair.share < 0.04 else "size: 4% or more")
        for group in groups:
            (unchanged if pair.plant.verdict == "unchanged" else changed)[group].append(marks)
        if not all(marks[0]):
            print(
                f"seed {seed}, {'verdict' if marks[0].named else 'MISS'}: {pair.kind} {pair.share:.1%},",
                f"{pair.workload}, {pair.real.file}, step noise {pair.noise.step:.1%}:",
                "".join(headline(report.result.comparisons[0])),
                flush=True,
            )

    noise_rows = [
        [a, *(f"{value:.2%}" for value in noise)] for (a, _), noise in zip(real.SAME_CODE, measured, strict=True)
    ]
    _print(["Measured noise", *real.Noise._fields], noise_rows)
    _print(["With a change", "Pairs", "Named", "and judged", "Sums: named", "and judged"], _rows(changed))
    _print(["With none", "Pairs", "No regression", "Unchanged", "Sums: no regression", "Unchanged"], _rows(unchanged))


def _rows(tally: Tally) -> list[list[str]]:
    rows = []
    for group, marks in sorted(tally.items()):
        counts = map(sum, zip(*(ours + sums for ours, sums in marks), strict=True))
        rows.append([group, str(len(marks)), *(f"{n} ({n / len(marks):.1%})" for n in counts)])
    return rows


def _print(header: list[str], rows: list[list[str]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
