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
    parser.add_argument("--first-seed", type=int, default=60_000)
    parser.add_argument("--pairs", type=int, default=600)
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
        marks = mark_report(pair, report)
        tally = unchanged if pair.plant.verdict == "unchanged" else changed
        size = "size: under 4%" if pair.share < 0.04 else "size: 4% or more"
        for group in ("all", f"kind: {pair.kind}", f"workload: {pair.workload}", *[size] * (tally is changed)):
            tally[group].append((marks, mark_sums(pair) if group == "all" else tally["all"][-1][1]))
        if not all(marks):
            print(
                f"seed {seed}, {'verdict' if marks.named else 'MISS'}: {pair.kind} {pair.share:.1%}, {pair.workload},",
                f"{pair.real.file}, step noise {pair.noise.kernel_step:.1%}:",
                "".join(headline(report.result.comparisons[0])),
                flush=True,
            )

    print("\n| Noise, % |", " | ".join(real.Noise._fields), "|")
    for name, noise in [*zip((a for a, _ in real.SAME_CODE), measured, strict=True), ("first as used", noises[0])]:
        print(f"| {name} |", " | ".join(f"{100 * value:.2f}" for value in noise), "|")
    _print("With a change | Pairs | Named | and judged | Sums: named | and judged", changed)
    _print("With none | Pairs | No regression | Unchanged | Sums: no regression | Unchanged", unchanged)


def _print(header: str, tally: Tally) -> None:
    print(f"\n| {header} |")
    for group, marks in sorted(tally.items()):
        counts = [sum(column) for column in zip(*(ours + sums for ours, sums in marks), strict=True)]
        print(f"| {group} | {len(marks)} |", " | ".join(f"{n} ({n / len(marks):.1%})" for n in counts), "|")


if __name__ == "__main__":
    main()
