"""One seeded pair of runs: a real step, a workload, a planted change and measured noise."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.accuracy import plants, workloads
from benchmarks.accuracy.plants import Kernels, Plant
from benchmarks.accuracy.real import Noise, RealStep, class_of
from benchmarks.accuracy.workloads import Step, stretched
from sample_traces.builder import MAIN_STREAM, Builder
from sample_traces.model import wait_in_collectives

KINDS = [*plants.CHANGES, *plants.NO_CHANGES, *plants.NO_CHANGES]
MAX_DRAWS = 1000
SHARES = (0.02, 0.2)
"""Of step time. Sizes of change are spread evenly between these on a log scale."""


@dataclass
class Pair:
    kind: str
    workload: str
    real: RealStep
    plant: Plant
    share: float
    noise: Noise
    sides: list[list[Builder]]


def make_pair(seed: int, steps: list[RealStep], noises: list[Noise]) -> Pair:
    """Kinds take turns, and every other round comes with a change of workload."""
    chance = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    options = workloads.CHANGED if seed // len(KINDS) % 2 else workloads.UNCHANGED
    if kind is plants.one_batch_size:
        options = {workloads.batch_mix: workloads.CHANGED[workloads.batch_mix]}
    for _ in range(MAX_DRAWS):
        workload = chance.choice(list(options))
        real = chance.choice([step for step in steps if step.phase in options[workload]])
        if plant := kind(real.kernels, chance):
            break
    else:
        raise ValueError(f"no step offers a place for {kind.__name__}")
    sides = workload(chance)
    if plant.batch and not seed // len(KINDS) % 2:
        sides, workload = (sides[0], sides[0]), workloads.same
    # Between single steps, only the pairs of single steps show what noise to expect.
    noise = chance.choice([n for n in noises if workload is not workloads.one_step or not n.kernel_step] or noises)
    share = math.exp(chance.uniform(*map(math.log, SHARES)))
    amount = _amount(real, plant, sides[0] + sides[1], -share if plant.verdict == "improvement" else share)
    amounts = (0.0 if plant.both_sides else None, amount)
    runs = [_run(real, own, plant, by, noise, chance) for own, by in zip(sides, amounts, strict=True)]
    return Pair(kind.__name__, workload.__name__, real, plant, share, noise, runs)


def _span_us(kernels: Kernels) -> float:
    return sum(kernel.gap_us + kernel.us for kernel in kernels if kernel.stream == MAIN_STREAM)


def _amount(real: RealStep, plant: Plant, steps: list[Step], share: float) -> float:
    """The amount of the edit that changes the mean step by `share`."""
    total_us = unit_us = 0.0
    for step in dict.fromkeys(steps):
        kernels, count = stretched(real, step), steps.count(step)
        total_us += count * (_span_us(kernels) + real.idle_us)
        if plant.batch in (None, step.batch):
            unit_us += count * (_span_us(plant.edit(kernels, 1.0)) - _span_us(plant.edit(kernels, 0.0)))
    return share * total_us / unit_us if unit_us > 1e-6 else 1.0


def _run(
    real: RealStep, steps: list[Step], plant: Plant, amount: float | None, noise: Noise, chance: random.Random
) -> list[Builder]:
    builders = [Builder(rank=rank, world_size=plant.ranks) for rank in range(plant.ranks)]
    names = list(dict.fromkeys(kernel.name for kernel in real.kernels))
    of_call = {name: noise.collective_call if _is_collective(name) else noise.call for name in names}

    def varied(factors: dict[str, float], together: float, apart: float) -> dict[str, float]:
        common = chance.gauss(1, together)
        return {name: factor * common * chance.gauss(1, apart) for name, factor in factors.items()}

    of_run = varied(dict.fromkeys(names, 1.0), noise.run, noise.kernel_run)
    for number, step in enumerate(steps):
        of_step = varied(of_run, noise.step, noise.kernel_step)
        kernels, plans = stretched(real, step), []
        for rank in range(plant.ranks):
            plan = [k._replace(us=k.us * of_step[k.name] * chance.gauss(1, of_call[k.name])) for k in kernels]
            if amount is not None and plant.batch in (None, step.batch) and plant.slow_rank in (None, rank):
                plan = _kept_starts(plan, plant.edit(plan, amount)) if plant.keeps_starts else plant.edit(plan, amount)
            plans.append(_with_mishap(plan, step.mishap))
        wait_in_collectives(plans, [builder.now_us for builder in builders], _is_collective)
        span_us = _span_us(kernels)
        idle_us = (
            real.idle_us + max(chance.gauss(2, 1), 0) * noise.idle * span_us + 20 * span_us * (step.mishap == "wait")
        )
        for builder, plan in zip(builders, plans, strict=True):
            builder.step(workloads.label(real.phase, step, number), plan, graph=real.graph, idle_us=idle_us)
            if plant.keeps_starts and amount is not None:
                builder.now_us = builder.work[-1].start_us + kernels[-1].us + idle_us
    return builders


def _is_collective(name: str) -> bool:
    return class_of(name) == "communication"


def _kept_starts(before: Kernels, after: Kernels) -> Kernels:
    grown_us = [b.us - a.us for a, b in zip(before, after, strict=True)]
    return after[:1] + [k._replace(gap_us=k.gap_us - us) for (_, k), us in zip(pairwise(after), grown_us, strict=False)]


def _with_mishap(kernels: Kernels, mishap: str) -> Kernels:
    if mishap == "start-up":
        return [k._replace(us=1.3 * k.us, gap_us=k.gap_us + 2 * k.us * (k.stream == MAIN_STREAM)) for k in kernels]
    if mishap == "damage":
        return [k._replace(lost=index < len(kernels) / 2 or k.lost) for index, k in enumerate(kernels)]
    return kernels
