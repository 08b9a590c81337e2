import pytest
import torch
from toys import lively_site_flow

from lacnf_fast import InputError, Lattice
from lacnf_fast.flows.base import log_normal
from lacnf_fast.flows.site import SiteFlow, one_site_moments

LATTICES = [Lattice((5, 7), 5), Lattice((3, 4), 0.4, -1, "open"), Lattice((6,), 0, 0.3), Lattice((2, 3, 2), 30, -12)]


def noise(lattice, n):
    return torch.randn(n, *lattice.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("lattice", LATTICES, ids=str)
def test_log_q_is_the_density_of_the_draws(lattice):
    flow, z = lively_site_flow(lattice.ndim).double().requires_grad_(False), noise(lattice, 1)
    phi, log_q = flow.transform(lattice, z)
    jacobian = torch.func.jacrev(lambda z: flow.transform(lattice, z)[0])(z).reshape(lattice.sites, -1)
    torch.testing.assert_close(log_q, log_normal(z) - jacobian.slogdet()[1])
    torch.testing.assert_close(flow.log_prob(lattice, phi), log_q)
    torch.testing.assert_close(flow.log_prob(lattice, -phi), log_q)


def test_the_tails_are_no_lighter_than_the_theorys():
    flow, lattice = lively_site_flow(strength=30), Lattice(4, 5)
    first, second, third = flow.parts(flow.table(lattice))["quartic"].T
    assert (first * third / second).max() <= 2 * lattice.lam * (1 + 1e-5)  # fp32 rounding


def test_a_free_field_gets_affine_stages():
    flow = lively_site_flow()
    assert not flow.parts(flow.table(Lattice(4, 0, 1)))["quartic"].any()


def test_one_site_moments_have_their_known_limits():
    assert one_site_moments(4.0, 0.0) == pytest.approx((1 / 8, 3))
    assert one_site_moments(0.0, 1.0) == pytest.approx((0.337989, 2.188440))  # ratios of Γ(¼), Γ(¾) and Γ(5/4)
    assert one_site_moments(-200.0, 100.0) == pytest.approx((1, 1), rel=0.01)  # two narrow wells


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: SiteFlow(width=5), "width"),
        (lambda: SiteFlow(lengths=[]), "lengths"),
        (lambda: SiteFlow(ndim=9), "dimensions"),
        (lambda: SiteFlow().check(Lattice((4, 4, 4), 1)), "2 dimensions"),
        (lambda: SiteFlow().check(Lattice(1024, 1)), "limited"),
    ],
)
def test_what_it_cannot_do_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
