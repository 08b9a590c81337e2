"""Compiles the site flow's taps on one lattice into the program that csrc/common/site_walk.h interprets.

The kernels know no geometry. They keep values in numbered slots, and before each site run a few updates
`slot[to] = slot[a] + c slot[b]`, which advance the running sums. Slot 0 holds zero.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np
from numpy import ndarray

from lacnf_fast.flows.site_taps import Taps

ZERO = 0


@dataclass(frozen=True)
class SiteProgram:
    """C-contiguous int32 arrays, as in `SiteProgram` of csrc/common/site_walk.h."""

    sites: ndarray  # [N, 4]: where the site's updates, taps and links end, and the slot that takes its φ
    updates: ndarray  # [., 4]: to, a, b, and the bits of float32 c
    taps: ndarray  # [., 2]: slot, and the tap's number
    links: ndarray  # [.]: the slots of the site's neighbours that are already drawn
    slots: int
    slice_sites: int


class _Graph:
    """Values in single-assignment form: 0 is zero, 1 … N are the sites, and the rest are made by `add`."""

    def __init__(self, sites: int) -> None:
        self.size = sites + 1
        self.batches: list[tuple[ndarray, ...]] = []

    def add(self, a: ndarray, c: ndarray | float, b: ndarray) -> ndarray:
        """a + c b, elementwise."""
        a, c, b = np.broadcast_arrays(a, c, b)
        needed = b != ZERO
        made = np.arange(self.size, self.size + np.count_nonzero(needed))
        self.size += len(made)
        self.batches.append((made, a[needed], b[needed], c[needed]))
        result = a.copy()
        result[needed] = made
        return result

    def running(self, values: ndarray, c: ndarray | float, start: ndarray | None = None) -> ndarray:
        """r[..., i] = values[..., i] + c r[..., i − 1]"""
        sums = [np.zeros((), int) if start is None else start]
        for value in np.moveaxis(values, -1, 0):
            sums.append(self.add(value, c, sums[-1]))
        return np.stack(sums[1:], -1)

    def smooth(self, values: ndarray, decay: ndarray) -> ndarray:
        """The mean of values[..., i + k] over all integers k, with weights decay[...]^|k|; the last axis wraps."""
        values = self.add(0 * values, ((1 - decay) / (1 + decay))[..., None], values)
        lines = np.stack([values, values[..., ::-1]])
        lap = self.running(lines, decay)[..., -1]
        left, right = self.running(lines, decay, self.add(0 * lap, 1 / (1 - decay ** values.shape[-1]), lap))
        return self.add(left, decay[..., None], np.roll(right[..., ::-1], -1, -1))


def _padded(line: ndarray, before: int, after: int) -> ndarray:
    return np.pad(line, [(0, 0)] * (line.ndim - 1) + [(before, after)])


def _single(sites: ndarray, current: ndarray, previous: ndarray) -> list[ndarray]:
    """The frontier at the sites [site, tap], where those are not −1."""
    return [
        np.where(read < np.arange(len(read)), current[:, read], previous[:, read]) * (read >= 0) for read in sites.T
    ]


def _tails(graph: _Graph, taps: Taps, current: ndarray, previous: ndarray) -> list[ndarray]:
    columns: list[ndarray] = []
    both = np.concatenate([previous[:1], current])  # slice t − 1 is `previous` for t, so they share their block sums
    for axis, n in reversed(list(enumerate(taps.space))):
        lines = both.reshape(len(both), -1, n)
        tails = [tail for tail in taps.tails if tail.axis == axis]
        start, half, decays = tails[0].start, n // 2, np.array([tail.decay for tail in tails])
        wrapped = np.arange(half) < np.array([tail.wrap for tail in tails])[:, None]
        # [t, line, tail, site]. The tails of an axis advance side by side, so their updates overlap in the pipeline.
        now, then = (np.repeat(part[:, :, None], len(tails), 2) for part in (lines[1:], lines[:-1]))
        left = graph.running(np.concatenate([then[..., n - half :] * wrapped[:, ::-1], now], -1), decays)
        left = _padded(left, start, 0)[..., half : half + n]
        right = [
            _padded(graph.running(line[..., ::-1], decays)[..., ::-1], 0, start)[..., start : start + n]
            for line in (then, np.concatenate([then, now[..., :half] * wrapped], -1))[: 1 + taps.periodic]
        ]
        sides = np.stack([left, np.where(np.arange(n) < half, right[0], right[-1])], 3)
        flat = np.moveaxis(sides, (2, 3), (0, 1)).reshape(2 * len(tails), len(current), -1)
        columns = [*flat.repeat(prod(taps.space[axis + 1 :]), 2), *columns]
        both = graph.running(lines, 1.0)[..., -1] if axis else both
    return columns


def _blurs(graph: _Graph, taps: Taps, first: ndarray) -> list[ndarray]:
    decays = np.unique(np.concatenate([blur.decay[blur.read] for blur in taps.blurs]))
    copies = np.broadcast_to(first.reshape(taps.space), (len(decays), *taps.space))
    for _ in taps.space:
        copies = graph.smooth(np.moveaxis(copies, 1, -1), decays.reshape(-1, *[1] * (copies.ndim - 2)))
    copies = copies.reshape(len(decays), -1)
    return [
        copies[decays.searchsorted(decay * read)[:, None], taps.site_at(taps.where + offset[:, None])] * read[:, None]
        for decay, offset, read in taps.blurs
    ]


def _links(taps: Taps, phi: ndarray) -> ndarray:
    """[N, 2d]: each link is counted at the later of its two sites."""
    phi, columns = phi.reshape(taps.shape), []
    for axis in range(phi.ndim):
        for step in (1, -1)[: 1 + taps.periodic]:
            neighbour = np.roll(phi, step, axis)
            columns.append((neighbour * (neighbour < phi)).ravel())
    return np.stack(columns, 1)


def _shared_slots(born: ndarray, last_read: ndarray) -> ndarray:
    """A slot for each value. The slot freed last is taken first, since it is still in cache."""
    count = len(born)
    events = np.argsort(np.r_[2 * born + 1, np.maximum(2 * last_read, 2 * born + 1)], kind="stable")
    slot, free, fresh = [ZERO] * count, list[int](), 1
    for event in events.tolist():
        if event >= count:
            free.append(slot[event - count])
        elif free:
            slot[event] = free.pop()
        else:
            slot[event], fresh = fresh, fresh + 1
    return np.array(slot)


@lru_cache(maxsize=256)
def compile_program(taps: Taps, share_slots: bool = True) -> SiteProgram:
    """Without `share_slots` every value keeps a slot of its own, which the gradient kernel needs."""
    n, site = prod(taps.shape), np.arange(prod(taps.shape))
    graph = _Graph(n)
    phi = 1 + site.reshape(taps.shape[0], -1)
    previous, first = np.concatenate([0 * phi[:1], phi[:-1]]), phi[:1]
    columns = _single(taps.near, phi, previous) + _tails(graph, taps, phi, previous)
    if taps.periodic:
        closing = _single(taps.near, first, first) + _tails(graph, taps, first, first)
        columns += _blurs(graph, taps, first) + _single(taps.seams, phi, previous)
        columns += [column * taps.closing[:, None] for column in closing]
    reads, links = np.stack(columns, -1).reshape(n, -1), _links(taps, phi)

    # Each update runs just before the first site that needs it, and those that none needs are dropped.
    due = np.full(graph.size, n)
    np.minimum.at(due, reads, site[:, None])
    for made, a, b, _ in reversed(graph.batches):
        np.minimum.at(due, a, due[made])
        np.minimum.at(due, b, due[made])
    nothing = (np.zeros(0, int),) * 4
    made, a, b, c = (np.concatenate(part) for part in zip(nothing, *graph.batches, strict=True))
    order = np.argsort(due[made], kind="stable")[: np.count_nonzero(due[made] < n)]
    made, a, b, c = made[order], a[order], b[order], c[order]
    updates_end = np.searchsorted(due[made], site, side="right")

    # One clock counts updates and sites in the order in which they run.
    values = np.r_[phi.ravel(), made]
    born = np.r_[updates_end + site, np.arange(len(made)) + due[made]]
    slot = np.zeros(graph.size, int)
    if share_slots:
        last_read = np.zeros(graph.size, int)
        for read, when in ((reads, born[:n, None]), (links, born[:n, None]), (a, born[n:]), (b, born[n:])):
            np.maximum.at(last_read, read, when)
        slot[values] = _shared_slots(born, last_read[values])
    else:
        slot[values] = 1 + born

    # The site drawn last is read last, so that the other taps need not wait for it.
    number = np.argsort(reads == site[:, None], axis=1, kind="stable")
    reads = np.take_along_axis(reads, number, 1)
    ends = [updates_end, *(np.count_nonzero(read, axis=1).cumsum() for read in (reads, links))]
    return SiteProgram(
        sites=np.stack([*ends, slot[phi.ravel()]], 1, dtype=np.int32),
        updates=np.stack([slot[made], slot[a], slot[b], c.astype(np.float32).view(np.int32)], 1, dtype=np.int32),
        taps=np.stack([slot[reads], number], 2, dtype=np.int32)[reads != ZERO],
        links=slot[links[links != ZERO]].astype(np.int32),
        slots=int(slot.max()) + 1,
        slice_sites=phi.shape[1],
    )
