import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import InputError, Lattice
from lacnf_fast.training.pool import Pool, lattice_range
from lacnf_fast.training.quality import quality_of


@given(least=st.integers(2, 30), more=st.integers(0, 60), aspect=st.sampled_from([1, 2]), ndim=st.integers(1, 3))
def test_a_range_stays_inside_its_ends(least, more, aspect, ndim):
    low, high = Lattice((least,) * ndim, 4.0), Lattice((least + more,) * ndim, 6.0)
    for lattice in lattice_range(low, high, 16, aspect, even=True):
        time, *space = lattice.shape
        assert 4 <= lattice.lam <= 6 and least / aspect - 0.5 <= time <= (least + more) * aspect
        assert all(
            least <= extent <= least + more and extent / aspect - 0.5 <= time <= extent * aspect for extent in space
        )


def test_a_range_covers_every_size_and_favours_the_transition():
    ends = Lattice(8, 3.5), Lattice(12, 12.0)
    lattices = lattice_range(*ends, 64)
    assert {lattice.shape for lattice in lattices} == {(size, size) for size in range(8, 13)}
    near = [sum(lattice.lam < 6 for lattice in pool) for pool in (lattices, lattice_range(*ends, 64, even=True))]
    assert near[0] > 1.15 * near[1]
    with pytest.raises(InputError, match="same dimension"):
        lattice_range(Lattice(8, 4.0), Lattice((8, 8, 8), 4.0))


def test_no_field_is_served_twice_nor_to_two_ranks():
    lattice = Lattice(4, 5.0)
    pools = [Pool([lattice], 1, rank, first_step, 1) for rank, first_step in [(0, 0), (1, 0), (0, 7)]]
    fields = np.concatenate([pool.fields(lattice, n) for pool in pools for n in (3, 20, 9, 1)])
    assert len(np.unique(fields, axis=0)) == 3 * 33


def test_quality_of_gaussian_weights_and_of_a_dropped_mode():
    rng = np.random.default_rng(0)
    proposed, target = rng.normal(-0.125, 0.5, 20_000), rng.normal(0.125, 0.5, 20_000)
    quality = quality_of(proposed, target)
    # erfc(σ/2) and exp(−σ²), with errors of 0.006 or less
    assert (quality.acceptance, quality.ess) == pytest.approx((0.7237, 0.7788), abs=0.02)
    target[::2] += 50  # half of p lies where q never goes
    dropped = quality_of(proposed, target)
    assert dropped.acceptance < 0.4 and dropped.spread > 10 * quality.spread
    assert quality_of(np.full(8, np.nan), target).acceptance == 0
