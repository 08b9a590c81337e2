"""The oracles agree with one another wherever two of them apply."""

import oracles
import pytest

from lacnf_fast import Lattice


@pytest.mark.parametrize(
    ("lattice", "one", "other"),
    [
        (Lattice((3, 2, 4), lam=0, m2=0.3), oracles.free_field, oracles.gaussian),
        (Lattice(2, lam=0, m2=1), oracles.free_field, oracles.quadrature),
        (Lattice(2, lam=0, m2=1, boundary="open"), oracles.gaussian, oracles.quadrature),
        (Lattice((9,), lam=0, m2=0.5, boundary="open"), oracles.gaussian, oracles.transfer_matrix),
        (Lattice((2,), lam=2), oracles.quadrature, oracles.transfer_matrix),
        (Lattice((4,), lam=2), oracles.quadrature, oracles.transfer_matrix),
        (Lattice((3,), lam=2, boundary="open"), oracles.quadrature, oracles.transfer_matrix),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_two_oracles_agree(lattice, one, other):
    first, second = one(lattice), other(lattice)
    shared = first.keys() & second.keys()
    assert len(shared) >= 5
    for name in shared:
        assert first[name][0] == pytest.approx(second[name][0], abs=1e-6), name  # the trapezoid rule on 32 points
