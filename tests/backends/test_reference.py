import pytest
import torch

from lacnf_fast import Lattice
from lacnf_fast.backends.reference import ReferenceBackend
from lacnf_fast.storage.models import KINDS, new_flow


@pytest.mark.parametrize("kind", KINDS)
def test_neither_batches_nor_the_callers_autocast_change_the_samples(kind):
    backend = ReferenceBackend(new_flow(kind, {"width": 4}), Lattice(3, 5.0), torch.device("cpu"))
    phi, log_q = backend.sample(1, 0, 5)
    backend.batch = 2
    with torch.autocast("cpu"):
        found = *backend.sample(1, 0, 5), backend.log_prob(phi)
    torch.testing.assert_close(found, (phi, log_q, log_q), rtol=1e-4, atol=1e-4)  # fp32; bf16 would give 10⁻²
