"""Which kernels replaced which: what one side calls less often is paired with what it calls more often."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import product
from typing import NamedTuple

import numpy as np

from tracediff.aggregate.arrays import sum_by
from tracediff.aggregate.names import family, is_numbered
from tracediff.aggregate.profile import NO_NAME
from tracediff.diff.catalog import Catalog
from tracediff.parse.trace import Bools, Floats, Ints

HEAVY = {"gemm", "attention", "moe", "communication", "convolution"}
GENERIC = {"memory", "elementwise", "other"}
MAX_HOPS = 5
"""How far to look for a neighbour that both runs have."""
LOST_TRAIL = -2

Place = tuple[int, int]
"""The nearest unchanged kernels before and after."""
Leads = tuple[int, int]
"""The costliest kernel lost and the costliest gained."""


class Usage(NamedTuple):
    """One side's calls and time per step, by site."""

    calls: Floats
    time_us: Floats


@dataclass(eq=False)
class _Unit:
    """One kernel at one place, on both sides."""

    name: int
    kernel_class: str
    family: str
    hops: int
    sites: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    gained_calls: float = 0.0
    gained_us: float = 0.0

    @property
    def time_us(self) -> float:
        return abs(self.gained_us)


class _Link(NamedTuple):
    units: list[_Unit]
    evidence: set[str]

    def calls(self, name: int, side: int) -> float:
        """How many calls of a kernel base lost, or current gained."""
        return sum(abs(u.gained_calls) for u in self.units if u.name == name and (u.gained_calls > 0) == side)


class Row(NamedTuple):
    lost: list[int]
    gained: list[int]
    """Kernels, costliest first. Both empty unless the row is a replacement."""
    evidence: list[str]


class Pairing(NamedTuple):
    rows: list[Row]
    row_of: tuple[Ints, Ints]
    """For each side, each site's row."""
    places: tuple[dict[int, Place], dict[int, Place]]


def pair_kernels(catalog: Catalog, base: Usage, current: Usage) -> Pairing:
    sides = (base, current)
    calls = [sum_by(catalog.site_name, np.abs(side.calls), len(catalog.names)) for side in sides]
    gain = calls[1] - calls[0]
    renumbered = _renumbered(catalog, calls[0] > 0, calls[1] > 0)
    moved = renumbered | (np.abs(gain) > np.minimum(0.5, 0.1 * np.maximum(*calls)))
    # A shape is common ground only where both sides know it, as a name may give it on one side alone.
    shapes = [set(catalog.site_weights[(side.calls != 0) & moved[catalog.site_name]].tolist()) for side in sides]
    shared_shapes = shapes[0] & shapes[1] - {NO_NAME}

    spots: dict[Hashable, dict[Hashable, _Unit]] = defaultdict(dict)
    places: tuple[dict[int, Place], dict[int, Place]] = ({}, {})
    for index, side in enumerate(sides):
        for site, place, hops in _places(catalog, side.calls, moved):
            places[index][site] = place
            name, weights = int(catalog.site_name[site]), int(catalog.site_weights[site])
            if moved[name]:
                spot = spots[weights if weights in shared_shapes else place]
                key = name, index if renumbered[name] else None
                if key not in spot:
                    spot[key] = _Unit(name, catalog.kinds[name].kernel_class, family(catalog.names[name]), hops)
                spot[key].sites[index].append(site)
                spot[key].gained_calls += float(side.calls[site]) * (2 * index - 1)
                spot[key].gained_us += float(side.time_us[site]) * (2 * index - 1)

    links: list[_Link] = []
    spare: list[_Unit] = []
    for where, spot in spots.items():
        units = [
            u
            for u in spot.values()
            if abs(u.gained_calls) > 1e-9 and (renumbered[u.name] or u.gained_calls * gain[u.name] > 0)
        ]
        found = (
            []
            if where == (LOST_TRAIL, LOST_TRAIL)
            else _link_in_place(units, "place" if isinstance(where, tuple) else "shape")
        )
        linked = {unit for link in found for unit in link.units}
        links += found
        spare += [unit for unit in units if unit not in linked]
    links = _merged(links)
    links = _merged(links + _link_anywhere(spare, links, catalog), uneven_too=True)
    _add_neighbours(links, catalog, sides, gain * moved)
    return Pairing(*_rows(links, catalog), places)


def _renumbered(catalog: Catalog, in_base: Bools, in_current: Bools) -> Bools:
    """Where a compiler's counter shifted, an equal name no longer means the same kernel."""
    families = [family(name) if is_numbered(name) else None for name in catalog.names]
    gone, new = (
        {families[name] for name in np.flatnonzero(only)} for only in (in_base & ~in_current, in_current & ~in_base)
    )
    shifted = (gone & new) - {None}
    return np.array([own in shifted for own in families])


def _places(catalog: Catalog, calls: Floats, moved: Bools) -> Iterable[tuple[int, Place, int]]:
    """Each site in use, its place, and how many changed kernels lie between it and the one before."""
    sites = np.flatnonzero(calls)
    sites = sites[np.argsort(np.abs(calls[sites]), kind="stable")]
    columns = (catalog.site_before, catalog.site_name, catalog.site_after)
    triples = np.column_stack([column[sites] for column in columns]).tolist()
    backward = {(after, name): before for before, name, after in triples}  # the most called wins
    forward = {(before, name): after for before, name, after in triples}

    def anchor(name: int, neighbour: int, onward: dict[tuple[int, int], int]) -> tuple[int, int]:
        for hops in range(MAX_HOPS):
            if neighbour == NO_NAME or not moved[neighbour]:
                return neighbour, hops
            name, neighbour = neighbour, onward.get((name, neighbour), NO_NAME)
        return LOST_TRAIL, MAX_HOPS

    for site, (before, name, after) in zip(sites.tolist(), triples, strict=True):
        left, hops = anchor(name, before, backward)
        yield site, (left, anchor(name, after, forward)[0]), hops


def _equal_calls(a: float, b: float, within: float = 0.02) -> bool:
    return abs(abs(a) - abs(b)) <= within * max(abs(a), abs(b))


def _kinship(a: _Unit, b: _Unit) -> int:
    """How surely two kernels at one place do the same job. Zero for unrelated ones."""
    classes, equal = {a.kernel_class, b.kernel_class}, _equal_calls(a.gained_calls, b.gained_calls)
    if a.family == b.family:
        return 4 + equal
    if len(classes) == 1 and (equal or not classes & GENERIC):
        return 2 + equal
    in_layers = abs(a.gained_calls) > 1.5  # a place that recurs is no coincidence
    related = classes == {"gemm", "moe"} or "other" in classes or (classes & GENERIC and not classes & HEAVY)
    like_time = "other" in classes and max(a.time_us, b.time_us) < 3 * min(a.time_us, b.time_us)
    return int(bool(equal and related and (in_layers or like_time)))


def _link_in_place(units: list[_Unit], sameness: str) -> list[_Link]:
    lost, gained = [u for u in units if u.gained_calls < 0], [u for u in units if u.gained_calls > 0]
    if len(lost) * len(gained) > 10_000:
        return []

    def best_first(pair: tuple[_Unit, _Unit]) -> tuple[float, ...]:
        a, b = pair
        return (
            -_kinship(a, b),
            abs(a.gained_calls + b.gained_calls),
            -min(a.time_us, b.time_us) * (len(lost) != len(gained)),
            abs(a.hops - b.hops),
            a.name + b.name,
        )

    links: list[_Link] = []
    free = set(units)
    for a, b in sorted(product(lost, gained), key=best_first):
        if a in free and b in free and _kinship(a, b):
            free -= {a, b}
            links.append(_Link([a, b], {f"same {sameness}"}))
    # What is left may be a part of a kernel that was split, or of several that were fused.
    for unit in [unit for unit in units if unit in free]:

        def fit(link: _Link, unit: _Unit = unit) -> tuple[int, int]:
            partner = link.units[unit.gained_calls < 0]
            helps = unit.kernel_class not in HEAVY and _equal_calls(unit.gained_calls, partner.gained_calls)
            helps &= abs(unit.gained_calls) > 1.5 or unit.kernel_class in GENERIC
            beside = link.units[unit.gained_calls > 0]
            return _kinship(unit, partner) or helps, -abs(unit.hops - beside.hops)

        if links and fit(best := max(links, key=fit))[0]:
            best.units.append(unit)
    return links


def _adopt(spare: dict[tuple[int, bool], list[_Unit]], links: list[_Link]) -> None:
    """A kernel that was replaced at most of its places was replaced at the odd ones too, such as the first layer.

    Hundreds of new calls do not become a replacement because a few of them took another kernel's place.
    """
    home = {
        (unit.name, unit.gained_calls > 0): link
        for link in sorted(links, key=lambda link: sum(u.time_us for u in link.units))
        for unit in link.units
    }
    odd = defaultdict(float, {key: sum(abs(unit.gained_calls) for unit in units) for key, units in spare.items()})
    for name, side in [key for key in spare if key in home]:
        link = home[name, side]
        partners = _costliest(link.units)[not side]
        if odd[name, side] <= 2 * sum(link.calls(own, not side) + odd[own, not side] for own in partners):
            link.units.extend(spare.pop((name, side)))


def _link_anywhere(spare: list[_Unit], links: list[_Link], catalog: Catalog) -> list[_Link]:
    """Without a common place: by family, then by class and number of calls."""
    whole: dict[tuple[int, bool], list[_Unit]] = defaultdict(list)
    for unit in spare:
        whole[unit.name, unit.gained_calls > 0].append(unit)
    _adopt(whole, links)

    def calls(key: tuple[int, bool]) -> float:
        return abs(sum(unit.gained_calls for unit in whole[key]))

    def beside(key: tuple[int, bool]) -> set[tuple[int, int]]:
        """The neighbours that it has on either hand, changed or not."""
        sites = [site for unit in whole[key] for site in unit.sites[key[1]]]
        hands = enumerate((catalog.site_before, catalog.site_after))
        return {(hand, name) for hand, names in hands for name in names[sites].tolist()}

    def buckets(by: Callable[[_Unit], str]) -> Iterable[list[list[tuple[int, bool]]]]:
        found: dict[str, list[list[tuple[int, bool]]]] = defaultdict(lambda: [[], []])
        for key in sorted(whole, key=lambda key: (round(calls(key), 6), sum(u.time_us for u in whole[key]), key[0])):
            found[by(whole[key][0])][key[1]].append(key)
        return [pair for pair in found.values() if all(pair)]

    found = []
    for lost, gained in buckets(lambda unit: unit.family):
        one_to_one = len(lost) == len(gained) and all(map(_equal_calls, map(calls, lost), map(calls, gained)))
        for keys in zip(lost, gained, strict=True) if one_to_one else [lost + gained]:
            found.append(_Link([unit for key in keys for unit in whole.pop(key)], set()))
    for lost, gained in buckets(lambda unit: unit.kernel_class):
        kernel_class = whole[lost[0]][0].kernel_class
        while lost and gained:
            a, b = lost[-1], gained[-1]
            if not _equal_calls(calls(a), calls(b), 0.1 if kernel_class in HEAVY else 0.02):
                (lost if calls(a) > calls(b) else gained).pop()
                continue
            del lost[-1], gained[-1]
            alike = SequenceMatcher(None, catalog.short[min(a, b)[0]], catalog.short[max(a, b)[0]])
            if kernel_class not in GENERIC or alike.ratio() > 0.8 or (calls(a) > 1.5 and beside(a) & beside(b)):
                found.append(_Link(whole.pop(a) + whole.pop(b), set()))
    # A library's main kernel may sit beside the place where its helpers were paired.
    for units in whole.values():
        own_us = sum(unit.gained_us for unit in units)
        for link in links if units[0].kernel_class in HEAVY else []:
            net_us = sum(unit.gained_us for unit in link.units)
            if abs(net_us + own_us) < abs(net_us) / 2 and link.units[0].kernel_class == units[0].kernel_class:
                link.units.extend(units)
                break
    return found


def _add_neighbours(links: list[_Link], catalog: Catalog, sides: tuple[Usage, Usage], gain: Floats) -> None:
    """A helper that lost (or gained) its calls right beside a replaced kernel was fused with it (or split off)."""
    for index, side in enumerate(sides):
        sign = 2 * index - 1
        taken = {site for link in links for unit in link.units for site in unit.sites[index]}
        beside: dict[int, dict[tuple[int, int], list[int]]] = defaultdict(lambda: defaultdict(list))
        for site in np.flatnonzero((side.calls > 0) & (sign * gain[catalog.site_name] > 0)).tolist():
            for way, neighbour in enumerate((catalog.site_before, catalog.site_after)):
                beside[int(neighbour[site])][int(catalog.site_name[site]), way].append(site)
        for link in links:
            lead = _costliest(link.units)[index][0]
            for (name, _), sites in beside[lead].items():
                calls, kernel_class = float(side.calls[sites].sum()), catalog.kinds[name].kernel_class
                whole = _equal_calls(calls, gain[name]) and _equal_calls(calls, link.calls(lead, index)) and calls > 1.5
                helps = kernel_class not in HEAVY or kernel_class == catalog.kinds[lead].kernel_class
                if whole and helps and taken.isdisjoint(sites):
                    unit = _Unit(name, kernel_class, family(catalog.names[name]), 0)
                    unit.sites[index].extend(sites)
                    unit.gained_calls, unit.gained_us = sign * calls, sign * float(side.time_us[sites].sum())
                    link.units.append(unit)
                    taken.update(sites)


def _merged(links: list[_Link], uneven_too: bool = False) -> list[_Link]:
    """Links between the same two leading kernels are one row, wherever they lie.

    Links whose calls do not add up may be parts of one split or fusion, so one kernel in common is enough for them.
    """
    keys = [(lost[0], gained[0]) for lost, gained in (_costliest(link.units) for link in links)]
    parent: dict[Leads, Leads] = {}

    def root(key: Leads) -> Leads:
        while key in parent:
            key = parent[key]
        return key

    for link, (lost, gained) in zip(links if uneven_too else [], keys, strict=False):
        if "same shape" in link.evidence:
            continue
        # Any part of a fusion or a split may lead it at another place.
        parts = _costliest(link.units)
        akin = list(product(*parts)) if min(map(len, parts)) == 1 else [(lost, gained)]
        if not _equal_calls(link.calls(lost, 0), link.calls(gained, 1), 0.1):
            akin += [(lost, NO_NAME), (NO_NAME, gained)]
        first, *others = sorted(set(map(root, akin)))
        parent |= dict.fromkeys(others, first)
    merged: dict[Leads, _Link] = {}
    for link, key in zip(links, keys, strict=True):
        into = merged.setdefault(root(key), _Link([], set()))
        into.units.extend(link.units)
        into.evidence.update(link.evidence)
    return [merged[key] for key in sorted(merged)]


def _rows(links: list[_Link], catalog: Catalog) -> tuple[list[Row], tuple[Ints, Ints]]:
    row_of = (catalog.site_name.copy(), catalog.site_name.copy())
    rows = [Row([], [], []) for _ in catalog.names]
    for units, evidence in links:
        lost, gained = _costliest(units)
        if lost == gained and len(lost) == 1:
            continue  # its number did not shift after all
        lost_calls = sum(unit.gained_calls for unit in units if unit.gained_calls < 0)
        gained_calls = sum(unit.gained_calls for unit in units) - lost_calls
        facts = {
            "same family": len({unit.family for unit in units}) == 1,
            "same class": len({unit.kernel_class for unit in units}) == 1,
            "same calls": _equal_calls(lost_calls, gained_calls),
        }
        for unit, side in product(units, (0, 1)):
            row_of[side][unit.sites[side]] = len(rows)
        rows.append(Row(lost, gained, [*sorted(evidence), *(fact for fact, holds in facts.items() if holds)]))
    return rows, row_of


def _costliest(units: list[_Unit]) -> tuple[list[int], list[int]]:
    times: tuple[dict[int, float], dict[int, float]] = (defaultdict(float), defaultdict(float))
    for unit in units:
        times[bool(unit.gained_calls > 0)][unit.name] += unit.time_us
    lost, gained = ([name for _, name in sorted((-us, name) for name, us in own.items())] for own in times)
    return lost, gained
