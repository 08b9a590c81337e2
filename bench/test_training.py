"""One training step of each flow under each recipe: loss, gradient and optimizer, on the recipe's own batch."""

import pytest
import torch
from cases import LATTICES

from lacnf_fast import native
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.flows.checkerboard import CheckerboardFlow
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.training import couplings, site
from lacnf_fast.training.trainer import Trainer

THREADS = native.thread_count(None)
FLOWS = {
    "site": lambda ndim: (SiteFlow(ndim=ndim), site.RECIPE),
    "slice, width 16": lambda ndim: (SliceFlow(8, 16), couplings.fast_recipe("slice")),
    "slice, width 16, the paper's recipe": lambda ndim: (SliceFlow(8, 16, True), couplings.paper_recipe("slice")),
    "checkerboard, width 16": lambda ndim: (CheckerboardFlow(12, 16), couplings.fast_recipe("checkerboard")),
}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, "L = 16") for kind in FLOWS] + [("site", "L = 64"), ("site", "8×8×8")]
)
def test_step(timed, kind, name):
    lattice = LATTICES[name].standard
    flow, recipe = FLOWS[kind](lattice.ndim)
    trainer, n = Trainer(flow, recipe), recipe.batch(lattice)
    fields = torch.from_numpy(Ensemble(lattice, 1, THREADS).draw(n))
    batch = torch.randn_like(fields) if recipe.from_noise else fields
    torch.set_num_threads(1 if recipe.native else THREADS)

    def step():
        trainer.gradient.zero_()
        recipe.loss(flow, lattice, batch, THREADS).backward()
        trainer.update(0.5)

    step()  # the optimizer sets itself up
    timed(step, "training", kind, name)
