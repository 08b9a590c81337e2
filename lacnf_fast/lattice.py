"""A lattice with its couplings: geometry, action, symmetries and conventions."""

from __future__ import annotations

__lazy_modules__ = ["numpy", "torch"]

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from itertools import permutations, product
from math import cos, isfinite, pi, prod, sqrt
from typing import Any

import numpy as np
import torch

from lacnf_fast.errors import InputError, finite_number, one_of, whole_number

MAX_DIMENSIONS = 4
MAX_SITES = 2**22
MAX_COUPLING = 1e6  # keeps φ⁴ and the action well inside fp32


@dataclass(frozen=True, init=False)
class Lattice:
    """A real field on a hypercubic lattice, with p(φ) = exp(−S)/Z and

        S = Σ_r [(2d + m²) φ(r)² + λ φ(r)⁴ − 2 Σ_μ φ(r) φ(r + μ̂)].

    `shape` is an int for a square, or the extents with time first. `m2` and `lam` are always the couplings of this
    standard action. A lattice made by `hopping` or `halved` takes and gives fields, observables and log Z in that
    convention: its fields are `field_scale` times the standard ones.
    """

    shape: tuple[int, ...]
    lam: float
    m2: float
    boundary: str
    _: KW_ONLY
    convention: str
    field_scale: float

    def __init__(
        self,
        shape: int | Sequence[int],
        lam: float,
        m2: float = -4.0,
        boundary: str = "periodic",
        *,
        convention: str = "standard",
        field_scale: float = 1.0,
    ) -> None:
        extents = shape if isinstance(shape, Sequence) and not isinstance(shape, str) else (shape, shape)
        vars(self).update(
            shape=tuple(whole_number("a lattice extent", extent, least=2) for extent in extents),
            lam=finite_number("lam", lam),
            m2=finite_number("m2", m2),
            boundary=one_of("boundary", boundary, ("periodic", "open")),
            convention=one_of("convention", convention, ("standard", "hopping", "halved")),
            field_scale=finite_number("field_scale", field_scale),
        )
        if not 1 <= self.ndim <= MAX_DIMENSIONS:
            raise InputError(f"a lattice has 1 to {MAX_DIMENSIONS} dimensions, not {self.ndim}")
        if self.sites > MAX_SITES:
            raise InputError(f"a lattice of shape {self.shape} has {self.sites} sites; the limit is {MAX_SITES}")
        if self.field_scale <= 0:
            raise InputError(f"field_scale must be positive, not {self.field_scale}")
        if self.lam < 0:
            raise InputError(f"lam must not be negative, since Z diverges; got {self.lam}")
        if max(self.lam, abs(self.m2)) > MAX_COUPLING:
            raise InputError(f"lam and |m2| are limited to {MAX_COUPLING:g}; got lam={self.lam:g}, m2={self.m2:g}")
        if self.lam == 0 and self.m2 + self.lowest_mode <= 0:
            raise InputError(
                f"with lam = 0, Z diverges on this {self.boundary} lattice unless m2 > {0 - self.lowest_mode:.6g}; "
                f"got m2={self.m2}"
            )

    @classmethod
    def hopping(cls, shape: int | Sequence[int], kappa: float, lam: float, boundary: str = "periodic") -> Lattice:
        """The action Σ [−2κ Σ_μ φφ₊ + (1 − 2λ) φ² + λ φ⁴]."""
        kappa, lam = finite_number("kappa", kappa), finite_number("lam", lam)
        if kappa <= 0:
            raise InputError(f"kappa must be positive, not {kappa}")
        m2 = (1 - 2 * lam) / kappa - 2 * cls(shape, lam=1).ndim
        return cls(shape, lam / kappa / kappa, m2, boundary, convention="hopping", field_scale=kappa**-0.5)

    @classmethod
    def halved(cls, shape: int | Sequence[int], m2: float, g: float, boundary: str = "periodic") -> Lattice:
        """The action Σ [½(∇φ)² + ½ m² φ² + g φ⁴/4!]."""
        return cls(shape, finite_number("g", g) / 6, m2, boundary, convention="halved", field_scale=sqrt(2))

    @classmethod
    def of(cls, lattice: Any) -> Lattice:
        """`lattice` itself, or the present values of a `Lattice` from the l-ACNF paper's code."""
        if isinstance(lattice, cls):
            return lattice
        if not all(hasattr(lattice, name) for name in ("L", "g", "pbc", "m_2")):
            raise InputError(f"expected a Lattice, not {type(lattice).__name__}")
        return cls(lattice.L, lattice.g, lattice.m_2, "periodic" if lattice.pbc else "open")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def sites(self) -> int:
        return prod(self.shape)

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    @property
    def lowest_mode(self) -> float:
        """The smallest eigenvalue of the lattice Laplacian."""
        return 0.0 if self.periodic else sum(2 - 2 * cos(pi / (extent + 1)) for extent in self.shape)

    @property
    def standard(self) -> Lattice:
        """The same theory in the standard convention, which is the one that flows, back ends and chains work in."""
        plain = self.convention == "standard" and self.field_scale == 1
        return self if plain else replace(self, convention="standard", field_scale=1.0)

    @property
    def couplings(self) -> dict[str, float]:
        """The couplings in the convention in which they were given."""
        kappa = self.field_scale**-2
        given = {
            "standard": {"m2": self.m2, "lam": self.lam},
            "hopping": {"kappa": kappa, "lam": self.lam * kappa**2},
            "halved": {"m2": self.m2, "g": 6 * self.lam},
        }[self.convention]
        return {name: float(f"{value:.14g}") for name, value in given.items()}  # undo the conversion's rounding

    @property
    def coefficients(self) -> tuple[float, float, float]:
        """The action is the dot product of these with `sums`."""
        unit = self.field_scale**-2
        return (2 * self.ndim + self.m2) * unit, self.lam * unit**2, -2 * unit

    def fields(self, phi: Any, name: str = "phi") -> torch.Tensor:
        """Users' fields as a checked tensor [..., *shape]."""
        if isinstance(phi, np.ndarray):  # PyTorch takes no negative strides, read-only memory or foreign byte order
            phi = phi.astype(phi.dtype.newbyteorder("="), "C")
        try:
            tensor = torch.as_tensor(phi, device=phi.device if isinstance(phi, torch.Tensor) else "cpu")
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{name} must be a tensor or an array of floats, not {type(phi).__name__}") from None
        if tuple(tensor.shape[-self.ndim :]) != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise InputError(f"{name} must have shape [n, {wanted}], not {list(tensor.shape)}")
        if not tensor.is_floating_point():
            raise InputError(f"{name} must hold real floats, not {tensor.dtype}")
        if tensor.numel() and not all(map(isfinite, tensor.detach().aminmax())):
            raise InputError(f"{name} contains NaN or infinite values")
        return tensor

    def sums[Fields: (torch.Tensor, np.ndarray)](self, phi: Fields) -> Fields:
        """[..., *shape] → float64 [..., 3]: Σφ², Σφ⁴ and the sum of φφ′ over existing links."""
        axes, library = tuple(range(-self.ndim, 0)), _library(phi)
        phi = phi.astype(float, copy=False) if isinstance(phi, np.ndarray) else phi.double()
        square = phi * phi
        links = 0 * square.sum(axes)
        for axis in axes:
            pairs = phi * library.roll(phi, -1, axis)
            links = links + (pairs if self.periodic else pairs.swapaxes(axis, -1)[..., :-1]).sum(axes)
        return library.stack([square.sum(axes), (square * square).sum(axes), links], -1)

    def action(self, phi: Any) -> torch.Tensor:
        """[..., *shape] → [...]. Differentiable, summed in float64, and returned in at least float32."""
        phi = self.fields(phi)
        sums = self.sums(phi)
        return (sums @ sums.new_tensor(self.coefficients)).to(torch.promote_types(phi.dtype, torch.float32))

    def symmetries(self, with_sign: bool = True) -> list[Symmetry]:
        """The group of rotations and reflections that keep the shape, times φ → −φ. The identity is first."""
        axes = range(self.ndim)
        return [
            Symmetry(order, tuple(axis for axis in axes if mirrored[axis]), sign)
            for order in permutations(axes)
            if tuple(self.shape[axis] for axis in order) == self.shape
            for mirrored in product((False, True), repeat=self.ndim)
            for sign in ((1, -1) if with_sign else (1,))
        ]

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON; `Lattice(**lattice.as_dict())` is the same lattice."""
        return asdict(self) | {"shape": list(self.shape)}

    def __str__(self) -> str:
        couplings = ", ".join(f"{name}={value:g}" for name, value in self.couplings.items())
        convention = "" if self.convention == "standard" else f" ({self.convention} convention)"
        return f"{'x'.join(map(str, self.shape))} {self.boundary}, {couplings}{convention}"


@dataclass(frozen=True)
class Symmetry:
    """Permutes the axes, mirrors some of them, and multiplies by a sign."""

    order: tuple[int, ...]
    mirrored: tuple[int, ...]
    sign: int

    def __call__[Fields: (torch.Tensor, np.ndarray)](self, phi: Fields) -> Fields:
        """[n, *shape] → [n, *shape]. The image of an array may be a view of it."""
        library = _library(phi)
        moved = library.moveaxis(phi, tuple(axis + 1 for axis in self.order), tuple(range(1, phi.ndim)))
        image = library.flip(moved, tuple(axis + 1 for axis in self.mirrored))
        return image if self.sign > 0 else -image


def _library(phi: Any) -> Any:
    """Arrays are served without importing PyTorch."""
    return np if isinstance(phi, np.ndarray) else torch
