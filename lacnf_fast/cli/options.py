"""The options that several commands share, and the lattices that they describe."""

from __future__ import annotations

__lazy_modules__ = ["lacnf_fast.lattice"]

import json
import re
from itertools import product
from typing import Annotated, Any

from typer import Option

from lacnf_fast.errors import InputError, finite_number, whole_number
from lacnf_fast.lattice import MAX_DIMENSIONS, Lattice

Shape = Annotated[
    str | None, Option("-L", "--shape", metavar="L", help="The extent, as 16, or all extents with time first, as 32x8.")
]
Dim = Annotated[
    int | None, Option("--dim", metavar="D", help="Dimensions of a lattice given by one extent (default 2).")
]
Lam = Annotated[str | None, Option("--lam", metavar="X", help="The quartic coupling.")]
M2 = Annotated[str | None, Option("--m2", metavar="X", help="The bare mass squared (default -4).")]
Kappa = Annotated[
    str | None, Option("--kappa", metavar="X", help="Hopping parameter; selects the hopping convention, with --lam.")
]
G = Annotated[
    str | None, Option("--g", metavar="X", help="Coupling of g phi^4/4!; selects the halved convention, with --m2.")
]
Boundary = Annotated[str, Option("--boundary", metavar="NAME", help="periodic or open.")]

Model = Annotated[str | None, Option("--model", metavar="MODEL", help="A shipped model's name, or a model file.")]
Backend = Annotated[str, Option("--backend", metavar="NAME", help="auto, reference, cpu, triton or cuda.")]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="A torch device, such as cpu or cuda:1.")]
Precision = Annotated[str, Option("--precision", metavar="NAME", help="fp32, or bf16 for the slice flow.")]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="CPU threads (default: all).")]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="The random seed (default: fresh, and reported).")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of a table.")]


def lattices(
    shape: str | None,
    lam: str | None,
    m2: str | None = None,
    kappa: str | None = None,
    g: str | None = None,
    boundary: str = "periodic",
    dim: int | None = None,
    paired: bool = False,
) -> list[Lattice]:
    """Every combination of the options' comma-separated values; if `paired`, the lists are read side by side."""
    if shape is None:
        raise InputError("give the lattice's shape, as in -L 16 or -L 32x8")
    texts = {"lam": lam, "m2": m2, "kappa": kappa, "g": g}
    lists: dict[str, list[Any]] = {"shape": [_extents(text, dim) for text in shape.split(",")]}
    for name, text in texts.items():
        if text is not None:
            lists[name] = [finite_number(f"--{name}", value) for value in text.split(",")]
    match sorted(lists.keys() - {"shape"}):
        case ["lam"] | ["lam", "m2"]:
            make: Any = Lattice
        case ["kappa", "lam"]:
            make = Lattice.hopping
        case ["g", "m2"]:
            make = Lattice.halved
        case _:
            raise InputError("give the couplings as --lam [--m2], as --kappa --lam (hopping), or as --m2 --g (halved)")
    rows: Any = product(*lists.values())
    if paired:
        longest = max(map(len, lists.values()))
        if any(len(values) not in (1, longest) for values in lists.values()):
            raise InputError("with --paired, the lists must have the same length")
        rows = zip(*(values * (longest // len(values)) for values in lists.values()), strict=True)
    return [make(**dict(zip(lists, row, strict=True)), boundary=boundary) for row in rows]


def lattice(
    shape: str | None,
    lam: str | None,
    m2: str | None = None,
    kappa: str | None = None,
    g: str | None = None,
    boundary: str = "periodic",
    dim: int | None = None,
) -> Lattice:
    """The one lattice that the options describe."""
    first, *others = lattices(shape, lam, m2, kappa, g, boundary, dim)
    if others:
        raise InputError("this command takes one lattice, not a list of shapes or couplings")
    return first


def count(name: str, text: str) -> int:
    """A positive whole number, written as 100000, 100_000 or 1e5."""
    return whole_number(name, int(text) if text.isdecimal() and len(text) < 100 else finite_number(name, text))


def strict_json(values: Any) -> str:
    """JSON in which what is undefined is null."""
    return json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2)


def print_json(values: Any) -> None:
    print(strict_json(values))


def _extents(text: str, dim: int | None) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d{1,18}(\s*[xX×]\s*\d{1,18})*\s*", text):
        raise InputError(f"-L takes an extent or a shape, such as 16 or 32x8, not {text!r}")
    extents = tuple(map(int, re.findall(r"\d+", text)))
    if dim is not None and not 1 <= dim <= MAX_DIMENSIONS:
        raise InputError(f"--dim must be from 1 to {MAX_DIMENSIONS}, not {dim}")
    if len(extents) == 1:
        return extents * (dim or 2)
    if dim not in (None, len(extents)):
        raise InputError(f"-L {text} has {len(extents)} dimensions, but --dim is {dim}")
    return extents
