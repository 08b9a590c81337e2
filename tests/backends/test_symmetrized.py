import numpy as np
import pytest
import torch
from toys import lively_site_flow

from lacnf_fast import Lattice
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.storage.models import new_flow


@pytest.mark.parametrize("shape", [(4, 4), (3, 5)])
@pytest.mark.parametrize(
    "flow", [lively_site_flow(), new_flow("slice", {"depth": 2, "width": 4})], ids=["site", "slice"]
)
def test_the_density_is_the_mean_over_the_whole_group(flow, shape):
    lattice = Lattice(shape, 5)
    plain, averaged = (make_backend(flow, lattice, "cpu", symmetrize=choice) for choice in (False, True))
    phi, log_q = averaged.sample(1, 0, 20)
    expected = torch.stack([plain.log_prob(g(phi).contiguous()).exp() for g in lattice.symmetries()]).mean(0).log()
    for found in (log_q, averaged.log_prob(phi)):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)  # fp32 over 16 sites, in both directions
    assert torch.equal(averaged.sample(1, 7, 5)[0], phi[7:12])


@pytest.mark.parametrize("moved", [True, False])
def test_draws_follow_that_density_only_if_they_are_moved(moved):
    """The mean of q/q_G over draws from q_G is 1, and it is larger over draws from q."""
    averaged = make_backend(lively_site_flow(), Lattice(4, 5), "cpu", symmetrize=True)
    phi, _ = (averaged if moved else averaged.inner).sample(2, 0, 20_000)
    ratio = (averaged.inner.log_prob(phi) - averaged.log_prob(phi)).exp().numpy()
    assert (abs(ratio.mean() - 1) < 4 * ratio.std() / np.sqrt(len(ratio))) == moved
