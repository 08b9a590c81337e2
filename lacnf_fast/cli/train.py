"""`lacnf train`"""

from __future__ import annotations

__lazy_modules__ = [
    "lacnf_fast.distributed",
    "lacnf_fast.lattice",
    "lacnf_fast.training",
    "lacnf_fast.training.couplings",
]

import json
import shlex
from typing import Annotated, Any

from typer import Context, Option

from lacnf_fast.cli import options
from lacnf_fast.distributed import rank
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice
from lacnf_fast.training import lattice_range
from lacnf_fast.training import train as train_flow
from lacnf_fast.training.couplings import PAPER_POOL

UNRECORDED = ("out", "resume", "as_json")


def train(
    context: Context,
    out: Annotated[str, Option("--out", metavar="FILE", help="The model file to write.")],
    shape: options.Shape = None,
    lam: options.Lam = None,
    m2: options.M2 = None,
    kappa: options.Kappa = None,
    g: options.G = None,
    boundary: options.Boundary = "periodic",
    dim: options.Dim = None,
    paired: Annotated[bool, Option("--paired", help="Read the lists side by side, not in every combination.")] = False,
    pool: Annotated[int | None, Option(metavar="N", help="Lattices drawn from each range (default 48).")] = None,
    aspect: Annotated[float, Option(metavar="X", help="Ranges include rectangles up to X:1.")] = 1.0,
    flow: Annotated[str | None, Option(metavar="KIND", help="site (default), slice or checkerboard.")] = None,
    config: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A setting of a fresh flow, as width=8; repeatable.")
    ] = None,
    model: options.Model = None,
    recipe: Annotated[str, Option(metavar="NAME", help="fast, or paper: its sizes, reverse KL and Adam.")] = "fast",
    steps: Annotated[str | None, Option(metavar="N", help="Stop after this many steps in all.")] = None,
    seconds: Annotated[float | None, Option(metavar="X", help="Stop after this much time in all.")] = None,
    target: Annotated[float | None, Option(metavar="X", help="Stop at this acceptance, as 0.9.")] = None,
    lr: Annotated[float | None, Option(metavar="X", help="The peak learning rate.")] = None,
    batch_sites: Annotated[int | None, Option(metavar="N", help="Lattice sites per batch and rank.")] = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    device: options.Device = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the checkpoint beside --out.")] = False,
    as_json: options.Json = False,
) -> None:
    """Train a flow, fresh or from --model.

    -L, the couplings and --boundary take comma-separated lists. In -L and the couplings an item may be a range, as in
    -L 8..20 --lam 4.8..6.1.
    """
    paper = recipe == "paper"
    count = pool if pool is not None else PAPER_POOL if paper else 48
    lattices: list[Lattice] = []
    for edge in boundary.split(","):
        lows, highs = (
            options.lattices(*(_ends(text, end) for text in (shape, lam, m2, kappa, g)), edge, dim, paired)  # type: ignore
            for end in (0, -1)
        )
        for low, high in zip(lows, highs, strict=True):
            lattices += [low] if low == high and aspect == 1 else lattice_range(low, high, count, aspect, even=paper)
    trained = train_flow(
        lattices,
        model,
        flow=flow,
        config=dict(map(_setting, config or [])),
        recipe=recipe,
        steps=None if steps is None else options.count("--steps", steps),
        seconds=seconds,
        target=target,
        lr=lr,
        batch_sites=batch_sites,
        seed=seed,
        threads=threads,
        device=device,
        out=out,
        resume=resume,
        progress=True,
        command=_command(context),
    )
    if rank() == 0 and as_json:
        options.print_json({"out": out} | trained.info)
    elif rank() == 0:
        where = lattices[0] if len(lattices) == 1 else "the hardest lattice probed"
        print(f"{out}: acceptance {trained.acceptance:.1%} and ESS {trained.ess:.1%} on {where}")
        print(f"after {trained.steps} steps in {trained.info['seconds']:g} s")
        if target is not None and trained.acceptance < target:
            print(f"The target of {target:.1%} was not reached; go on with --resume and more --steps or --seconds.")


def _ends(text: str | None, end: int) -> str | None:
    """The first or the last end of each item of a list."""
    if text is None:
        return None
    if "..." in text or any(item.count("..") > 1 for item in text.split(",")):
        raise InputError(f"a range has two ends, as in 8..20; got {text!r}")
    return ",".join(item.split("..")[end] for item in text.split(","))


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--config takes NAME=VALUE, as width=8, not {text!r}")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def _command(context: Context) -> str:
    """The options that decide the weights."""
    words = ["lacnf", "train"]
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if value is not None and value != option.default and option.name not in UNRECORDED:
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return shlex.join(words)
