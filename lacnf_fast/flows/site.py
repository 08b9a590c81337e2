"""The site flow: the paper's autoregression, one site at a time, with a few hundred operations per site."""

from collections.abc import Sequence
from functools import lru_cache
from math import log, prod

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lacnf_fast.errors import InputError, finite_number, whole_number
from lacnf_fast.flows.base import Flow, log_normal
from lacnf_fast.flows.site_taps import Taps
from lacnf_fast.lattice import MAX_DIMENSIONS, Lattice

WIDTHS = (2, 3, 4, 6)  # those that csrc/common/site_net.h is built for
STAGES = 3  # root, unroot, root
MAX_SITES = 2**18  # the table takes about 1 kB a site, and no flow is accepted on larger lattices


def root(y: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """y √(2b + c y²) and its slope. It turns a quartic tail into a Gaussian one."""
    r = torch.sqrt(2 * b + c * y * y)
    return y * r, 2 * (b + c * y * y) / r


def unroot(u: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `root`, and its slope."""
    p = torch.sqrt(b * b + c * u * u)
    r = torch.sqrt(b + p)
    return u / r, r / (2 * p)


@lru_cache(maxsize=1024)
def one_site_moments(mass: float, lam: float) -> tuple[float, float]:
    """⟨φ²⟩ and ⟨φ⁴⟩/⟨φ²⟩² under exp(−mass φ² − λ φ⁴), which are finite for every valid lattice."""
    well = max(0.0, -mass / (2 * lam)) if lam else 0.0
    reach = well + 80 / (max(mass, 0) + np.sqrt(max(mass, 0) ** 2 + 160 * lam))  # the density is down by e⁻⁴⁰ there
    square = ((np.arange(2048) + 0.5) / 2048) ** 2 * reach
    exponent = -mass * square - lam * square**2
    second, fourth = np.average([square, square**2], 1, np.exp(exponent - exponent.max()))
    return float(second), float(fourth / second**2)


def reduced_couplings(lattice: Lattice) -> tuple[float, float]:
    """The strength of the links and the shape of the potential, free of the field's scale. Both are near 0 at m² = −4,
    λ = 5 in two dimensions, and neighbouring theories differ by a fraction of 1."""
    second, kurtosis = one_site_moments(2 * lattice.ndim + lattice.m2, lattice.lam)
    return float(np.arcsinh(8 * log(second * lattice.ndim / 0.3))), 2 * (kurtosis - 2.19)


@lru_cache(maxsize=256)
def hyper_inputs(lattice: Lattice) -> Tensor:
    """[N, 19 d + 5]: how far each site is from the edges, the size of the lattice, and the theory."""
    columns: list[ArrayLike] = []
    for x, n in zip(np.indices(lattice.shape).reshape(lattice.ndim, -1), lattice.shape, strict=True):
        for d in (x, n - 1 - x):
            columns += [*(d == k for k in range(6)), 2 / (2 + d), np.exp(-d / 8)]
        columns += [x >= n // 2, 2 * (x + 0.5) / n - 1, log(n / 20)]
    octave = np.log2(lattice.shape[0] - np.arange(lattice.sites) // prod(lattice.shape[1:]))
    columns += [octave % 1, np.floor(octave) / 2 - 1]  # the steps in which the first slice's blur widens
    columns += [*reduced_couplings(lattice), not lattice.periodic]
    return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), 1, dtype=np.float32))


class SiteFlow(Flow):
    """Each site's taps feed a cascade of `width` units, which sets an invertible map from the site's φ to its noise.

    Every unit has an odd and an even output and sees those of all units before it. Odd values become shifts and even
    ones coefficients, so q(−φ) = q(φ). Every site has its own weights, made by a hypernetwork of size `hidden` and
    `rank` from its position and the couplings. `lengths` are those of the taps' tails.
    """

    kind = "site"
    even = True

    def __init__(
        self,
        ndim: int = 2,
        width: int = 6,
        lengths: Sequence[float] = (1.2, 3.5, 12.0),
        hidden: int = 96,
        rank: int = 48,
    ) -> None:
        super().__init__()
        self.ndim, self.width = whole_number("ndim", ndim), whole_number("width", width, least=2)
        self.lengths = tuple(finite_number("a tail's length", length) for length in lengths)
        if min(self.lengths, default=0) <= 0:
            raise InputError("lengths must be one or more positive numbers")
        hidden, rank = whole_number("hidden", hidden), whole_number("rank", rank)
        if self.ndim > MAX_DIMENSIONS:
            raise InputError(f"a site flow has 1 to {MAX_DIMENSIONS} dimensions, not {ndim}")
        if self.width not in WIDTHS:
            raise InputError(f"a site flow's width must be one of {', '.join(map(str, WIDTHS))}, not {width}")
        self.config = dict(ndim=self.ndim, width=self.width, lengths=list(self.lengths), hidden=hidden, rank=rank)
        ndim, width, stages = self.ndim, self.width, STAGES
        self.heads = heads = max(2, width // 2)  # this many of the last units feed the transform
        pairs = width * (width - 1) // 2
        # A site's row of the table, in the order of `SiteNet` in csrc/common/site_net.h.
        self.layout = {
            "quartic": (stages,),
            "floor": (stages,),
            "bias": (stages,),
            "mix": (pairs, 2),
            "shift": (heads + 1, stages + 1),
            "scale": (heads, stages),
            "tap": (len(self.taps((2,) * ndim, True).gains), width),
        }
        self.sizes = [prod(shape) for shape in self.layout.values()]
        self.hyper = nn.Sequential(nn.Linear(19 * ndim + 5, hidden), nn.SiLU(), nn.Linear(hidden, rank), nn.SiLU())
        self.delta = nn.Parameter(torch.zeros(rank, sum(self.sizes)))
        self.base = nn.Parameter(torch.zeros(sum(self.sizes)))
        self._initialize()

    @torch.no_grad()
    def _initialize(self) -> None:
        """Gives the units the roles that the best fits end with; from random weights, many end half as accurate.

        The last two units read the site's drawn neighbours. Those before alternate between the frontier behind the site
        and ahead of it, and the earlier they are, the farther they look.
        """
        start, taps = self.parts(self.base), self.taps((2,) * self.ndim, True)
        start["quartic"][1:], start["floor"][:], start["bias"][0], start["bias"][1:] = -0.4, -3, 0.45, 0.67
        start["mix"].normal_(0, 0.02)
        start["shift"][-1, 0] = 0.3
        steps, side = abs(taps.offsets).sum(1), np.sign(taps.offsets @ 4 ** np.arange(self.ndim - 1)[::-1])
        reach = np.r_[steps, np.repeat([1 + 1 / (1 - tail.decay) for tail in taps.tails], 2)]
        side = np.r_[side, [-1, 1] * len(taps.tails)]
        linked = (reach <= 1) * np.where(side <= 0, 1.0, 0.3)
        for unit, back in enumerate(reversed(range(self.width))):
            if back < 2 - (self.width < 4):
                weights = linked * (0.25 if back else 0.8)
            else:
                sided = side == (-1) ** back if self.width > 2 else side != 0
                weights = 0.25 * sided * np.exp(-(np.log(np.maximum(reach, 1) / max(1, back // 2) ** 2) ** 2) / 3)
            start["tap"][: len(weights), unit] = torch.from_numpy(weights) * 2 / self.ndim + 0.02 * torch.randn(
                len(weights)
            )

    def check(self, lattice: Lattice) -> None:
        if lattice.ndim != self.ndim:
            raise InputError(f"this site flow is for {self.ndim} dimensions, and the lattice has {lattice.ndim}")
        if lattice.sites > MAX_SITES:
            raise InputError(
                f"the site flow is limited to {MAX_SITES} sites, not {lattice.sites}; use method 'cluster'"
            )

    def taps(self, shape: tuple[int, ...], periodic: bool) -> Taps:
        return _cached_taps(shape, periodic, self.lengths)

    def parts(self, table: Tensor) -> dict[str, Tensor]:
        """Views of the named parts of rows [..., row]."""
        pieces = zip(self.layout.items(), table.split(self.sizes, -1), strict=True)
        return {name: piece.unflatten(-1, shape) for (name, shape), piece in pieces}

    def table(self, lattice: Lattice) -> Tensor:
        """[N, row]: the cached conditional features, which are every site's own weights in the field's own units."""
        code, units = self.hyper(hyper_inputs(lattice).to(self.base)), self._units(lattice)
        positive, plain = (slice(None, 2 * STAGES), slice(2 * STAGES, None))
        logs = torch.addmm(self.base[positive], code, self.delta[:, positive], alpha=0.3).clamp(-12, 12)
        rest = torch.addmm(self.base[plain] * units[plain], code, self.delta[:, plain] * units[plain], alpha=0.3)
        # Far out, z² = (c₀ c₂ / c₁) φ⁴. Below 2λ, q's tails are no lighter than p's, so the weights are bounded.
        share, others = logs.split([1, logs.shape[1] - 1], 1)
        first = nn.functional.logsigmoid(share) + others[:, :1] - others[:, 1:2]
        return torch.cat([torch.cat([first, others], 1).exp() * units[positive], rest], 1)

    def _units(self, lattice: Lattice) -> Tensor:
        """[row]: from weights for a field of unit size to weights for this one."""
        size = one_site_moments(2 * self.ndim + lattice.m2, lattice.lam)[0] ** 0.5
        unit = {name: np.ones(shape) for name, shape in self.layout.items()}
        unit["tap"] *= self.taps(lattice.shape, lattice.periodic).gains[:, None] / size
        unit["shift"][:, 0] = size
        unit["bias"][0] = unit["scale"][:, 0] = 1 / size
        unit["floor"][0] = size**-2
        unit["quartic"][0], unit["quartic"][1:] = 2 * lattice.lam, lattice.lam * size**4
        return torch.from_numpy(np.concatenate([part.ravel() for part in unit.values()])).to(self.base)

    def conditional(self, w: dict[str, Tensor], taps: Tensor) -> tuple[Sequence[Tensor], ...]:
        """Taps [n, site, tap] → the shifts, and each stage's b and c, all of which broadcast to [n, site]."""
        linear = torch.einsum("nsk,skh->hns", taps, w["tap"])
        odd, even, mix = list[Tensor](), list[Tensor](), iter(w["mix"].unbind(1))
        for y in linear:
            gate = torch.ones_like(y)
            for earlier_odd, earlier_even in zip(odd, even, strict=True):
                weights = next(mix)
                y, gate = y + weights[:, 0] * earlier_odd, gate + weights[:, 1] * earlier_even
            y = y * gate
            odd.append(y.clamp(-1, 1))
            even.append(odd[-1] ** 2)
        shift = torch.einsum("hns,shi->ins", torch.stack([*odd[-self.heads :], y]), w["shift"])
        scale = torch.einsum("hns,shi->ins", torch.stack(even[-self.heads :]), w["scale"]) + w["bias"].T[:, None]
        return shift.unbind(), (scale**2 + w["floor"].T[:, None]).unbind(), w["quartic"].unbind(1)

    def log_prob(self, lattice: Lattice, phi: Tensor) -> Tensor:
        taps, slices = self.taps(lattice.shape, lattice.periodic), phi.reshape(len(phi), lattice.shape[0], -1)
        previous = nn.functional.pad(slices[:, :-1], (0, 0, 1, 0))
        read = taps.read(slices, previous, *taps.of_first(slices[:, 0]), slice(None)).flatten(1, 2)
        shift, b, c = self.conditional(self.parts(self.table(lattice)), read)
        z, slope = phi.flatten(1) - shift[0], torch.ones(())
        for i in range(STAGES):
            z, stage_slope = (unroot if i % 2 else root)(z, b[i], c[i])
            z, slope = z - shift[i + 1], slope * stage_slope
        return log_normal(z) + slope.log().sum(1, dtype=torch.float64)

    def transform(self, lattice: Lattice, noise: Tensor) -> tuple[Tensor, Tensor]:
        taps, z = self.taps(lattice.shape, lattice.periodic), noise.reshape(len(noise), lattice.shape[0], -1)
        table, slices = self.table(lattice).view(*z.shape[1:], -1), [torch.zeros_like(z[:, 0])]
        log_q = log_normal(noise)
        for t in range(z.shape[1]):
            if t < 2:
                blurs, closing = taps.of_first(slices[t])
            current = slices[0]
            for x in range(z.shape[2]):
                here = slice(x, x + 1)
                read = taps.read(current, slices[-1], blurs[:, t], closing[:, t], here)
                shift, b, c = self.conditional(self.parts(table[t, here]), read)
                y = z[:, t, here]
                for i in reversed(range(STAGES)):
                    y, stage_slope = (root if i % 2 else unroot)(y + shift[i + 1], b[i], c[i])
                    log_q = log_q - stage_slope[:, 0].log()
                current = current.slice_scatter(y + shift[0], 1, x, x + 1)
            slices.append(current)
        return torch.stack(slices[1:], 1).view(noise.shape), log_q


_cached_taps = lru_cache(maxsize=256)(Taps)
