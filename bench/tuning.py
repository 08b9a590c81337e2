"""Shows how well the classical updates are tuned: moves each parameter both ways, and measures what that costs.

python bench/tuning.py 8 16 32
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import ceil
from timeit import timeit
from typing import Annotated

import numpy as np
import typer
from race import LINE

from lacnf_fast import Lattice, machine
from lacnf_fast.analysis.gamma import estimate_series
from lacnf_fast.chains.classical import METHODS, ClassicalChain
from lacnf_fast.chains.classical_lanes import Recipe
from lacnf_fast.streams import Streams


def neighbours(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    for name in ("sweeps", "flips", "seeds", "md_steps"):
        count = getattr(recipe, name)
        for label, other in (("/ 2", count // 2), ("x 2", 2 * count)):
            if other:
                yield f"{name} {label}", replace(recipe, **{name: other})
    for factor in (0.8, 1.25):
        if recipe.sweeps:
            yield f"width x {factor}", replace(recipe, width=recipe.width * factor)
        else:
            same_length = round(recipe.md_steps / factor)
            yield f"step_size x {factor}", replace(recipe, step_size=recipe.step_size * factor, md_steps=same_length)


def step_seconds(chain: ClassicalChain, recipes: list[Recipe]) -> np.ndarray:
    """The best of many short, interleaved rounds, since the differences sought are smaller than a machine's moods."""
    steps = ceil(2**12 / chain.lattice.sites)
    out = chain.empty_record(steps)
    rounds = [[timeit(partial(chain.lanes.advance, r, steps, out), number=1) for r in recipes] for _ in range(20)]
    return np.min(rounds, 0) / steps


def tau_int(chain: ClassicalChain, recipe: Recipe, steps: int) -> float:
    chain.lanes.advance(recipe, steps, out := chain.empty_record(steps))
    return estimate_series(np.square(out["slices"].sum(-1, dtype=float)).T).tau_int


def main(
    extents: list[int], seconds: Annotated[float, typer.Option(help="For each setting, on one thread.")] = 1.0
) -> None:
    """Print each method's tuned rate, and the rates of nearby settings relative to it."""
    print(*machine.processor().values(), sep=", ")
    for extent in extents:
        lattice = Lattice(extent, LINE[extent])
        for method, kind in METHODS.items():
            chain = kind(lattice, Streams(1, lattice), threads=1)
            chain.start()
            recipes = {"tuned": chain.recipe} | dict(neighbours(chain.recipe))
            times = step_seconds(chain, list(recipes.values()))
            taus = [tau_int(chain, r, ceil(seconds / time)) for r, time in zip(recipes.values(), times, strict=True)]
            rates = chain.chains / (2 * times * taus)
            settings = (f"{name}={value:.3g}" for name, value in chain.parameters().items())
            print(f"L = {extent}, {method}: {rates[0]:,.0f} independent samples of chi2 per second at", *settings)
            for label, rate in zip(recipes, rates / rates[0], strict=True):
                print(f"    {label:<18}{rate:.2f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
