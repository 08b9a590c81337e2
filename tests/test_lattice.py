from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import InputError, Lattice

shapes = st.lists(st.integers(2, 4), min_size=1, max_size=4).map(tuple)
boundaries = st.sampled_from(["periodic", "open"])


def field(shape, n=1):
    return torch.randn(n, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def links(phi, boundary):
    """Every linked pair of values of one field, the slow way."""
    for site, axis in product(np.ndindex(*phi.shape), range(phi.ndim)):
        ahead = tuple(x + (i == axis) for i, x in enumerate(site))
        if boundary == "periodic" or ahead[axis] < phi.shape[axis]:
            yield phi[site], phi[tuple(np.mod(ahead, phi.shape))]


@given(shapes, boundaries)
def test_the_action_is_the_papers_sum(shape, boundary):
    phi = field(shape)[0]
    expected = ((2 * len(shape) - 1.5) * phi**2 + 0.7 * phi**4).sum() - 2 * sum(a * b for a, b in links(phi, boundary))
    torch.testing.assert_close(Lattice(shape, 0.7, -1.5, boundary).action(phi), expected)


@given(shapes, boundaries)
def test_arrays_have_the_sums_of_tensors(shape, boundary):
    lattice, phi = Lattice(shape, 1, boundary=boundary), field(shape, 3).float()
    torch.testing.assert_close(torch.from_numpy(lattice.sums(phi.numpy())), lattice.sums(phi))


@given(shapes)
def test_the_other_conventions_have_their_own_actions(shape):
    phi = field(shape)[0]
    pairs = list(links(phi, "periodic"))
    hopping = ((1 - 2 * 1.1) * phi**2 + 1.1 * phi**4).sum() - 2 * 0.2 * sum(a * b for a, b in pairs)
    halved = (-0.7 * phi**2 / 2 + 3 * phi**4 / 24).sum() + sum((a - b) ** 2 for a, b in pairs) / 2
    for lattice, expected in ((Lattice.hopping(shape, 0.2, 1.1), hopping), (Lattice.halved(shape, -0.7, 3), halved)):
        torch.testing.assert_close(lattice.action(phi), expected)
        torch.testing.assert_close(lattice.standard.action(phi / lattice.field_scale), expected)
        assert Lattice(**lattice.as_dict()) == lattice


@pytest.mark.parametrize(("shape", "order"), [((5,), 4), ((3, 3), 16), ((3, 4), 8), ((2, 3, 2), 32)])
@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_the_symmetries_are_a_group_that_keeps_the_action(shape, order, boundary):
    lattice, phi = Lattice(shape, 2, boundary=boundary), field(shape)
    group = lattice.symmetries()
    orbit = {g(phi).numpy().tobytes() for g in group}
    assert len(orbit) == len(group) == order
    assert {g(h(phi)).numpy().tobytes() for g in group for h in group} == orbit
    assert torch.equal(group[0](phi), phi)
    torch.testing.assert_close(lattice.action(torch.cat([g(phi) for g in group])), lattice.action(phi).expand(order))


def test_an_open_free_field_may_be_as_light_as_its_lowest_mode():
    edge = -Lattice((3, 4), 1, boundary="open").lowest_mode
    action = Lattice((3, 4), 0, edge + 1e-6, "open").action
    hessian = torch.autograd.functional.hessian(action, torch.zeros(3, 4, dtype=torch.float64))
    assert torch.linalg.eigvalsh(hessian.reshape(12, 12))[0] == pytest.approx(2e-6)
    with pytest.raises(InputError, match="Z diverges"):
        Lattice((3, 4), 0, edge, "open")


def test_the_authors_lattice_is_read():
    assert Lattice.of(SimpleNamespace(L=6, g=torch.tensor(5.0), pbc=False, m_2=-3)) == Lattice(6, 5, -3, "open")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Lattice(1, 1), "at least 2"),
        (lambda: Lattice(4.5, 1), "whole number"),
        (lambda: Lattice("16", 1), "whole number"),
        (lambda: Lattice((), 1), "dimensions"),
        (lambda: Lattice((2,) * 5, 1), "dimensions"),
        (lambda: Lattice(10**6, 1), "limit"),
        (lambda: Lattice(4, -1), "negative"),
        (lambda: Lattice(4, float("nan")), "finite"),
        (lambda: Lattice(4, 1e9), "limited"),
        (lambda: Lattice(4, 0, m2=0), "Z diverges"),
        (lambda: Lattice(4, 1, boundary="twisted"), "boundary"),
        (lambda: Lattice(4, 1, field_scale=0), "field_scale"),
        (lambda: Lattice.hopping(4, 0, 1), "kappa"),
        (lambda: Lattice.of(16), "expected a Lattice"),
        (lambda: Lattice(4, 1).action(torch.zeros(3, 4, 5)), "shape"),
        (lambda: Lattice(4, 1).action(torch.zeros(3, 4, 4, dtype=torch.long)), "floats"),
        (lambda: Lattice(4, 1).action(torch.full((3, 4, 4), torch.nan)), "NaN"),
        (lambda: Lattice(4, 1).action("phi"), "tensor or an array"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
