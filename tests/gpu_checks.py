"""What the tests of the GPU code share."""

from contextlib import contextmanager

import numpy as np
import torch

from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.reference import ReferenceBackend
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.flows.slice import SliceFlow

CPU = torch.device("cpu")
KEY, FIRST = 0xFEDCBA9876543210, 2**32 - 3  # the samples' index crosses into its second word


def slice_flow(depth, width):
    """Weights of twice the initial size, so that every term of the networks shows in the result."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(width)
        flow = SliceFlow(depth, width)
        for name, weights in flow.named_parameters():
            weights.fill_(0.7) if "s_scale" in name else weights.mul_(2)
    return flow


def site_flow(ndim=2, **config):
    """Moved off its initial weights, many of which are zero."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(ndim)
        flow = SiteFlow(ndim=ndim, **config)
        for weights in flow.parameters():
            weights.add_(0.02 * torch.randn_like(weights))
    return flow


@contextmanager
def poisoned_memory():
    """Fills every `torch.empty` with NaN."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        assert torch.empty(1).isnan().all()
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def drawn(backend, n, first=FIRST, fields=True):
    out = Draws.empty(backend.lattice, n, fields)
    backend.draw(KEY, first, out)
    return out


def reference_draws(flow, lattice, n):
    return drawn(ReferenceBackend(flow, lattice, CPU), n)


def assert_close(found, expected, tolerance=2e-5):
    """Each array to that share of its largest value. The default allows float32 a few hundred roundings."""
    for name, values in found.items():
        wanted = getattr(expected, name)
        if values is not None:
            np.testing.assert_allclose(values, wanted, rtol=0, atol=tolerance * abs(wanted).max(), err_msg=name)
