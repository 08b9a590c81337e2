"""The drop-in, called as scripts for the paper's code call it."""

import gc
import weakref
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import DATA, REFERENCE, agrees
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import lacnf_fast
from lacnf_fast import InputError
from lacnf_fast.analysis.gamma import estimate_series
from lacnf_fast.backends.symmetrized import Symmetrized
from lacnf_fast.dropin import cnf_2d, l_acnf, mc_sample
from lacnf_fast.dropin.common import engine
from lacnf_fast.dropin.engines import Snapshot
from lacnf_fast.dropin.l_acnf import Lattice, logprob_fn, sample_fn
from lacnf_fast.flows.weights import digest

CHECKPOINT = DATA / "author" / "slice_depth6_width24.pth"
OUTPUTS = np.load(CHECKPOINT.with_suffix(".npz"))
CLOSE = {"rtol": 0, "atol": 2e-4}  # fp32 networks, summed over 36 sites


@pytest.fixture
def net():
    torch.manual_seed(0)
    net = l_acnf.l_ACNF(6, 24).to("cpu")
    net.load_state_dict(torch.load(CHECKPOINT))
    return net


def test_state_dicts_are_the_authors(net):
    checkerboard = torch.load(DATA / "author" / "checkerboard_depth4_width8.pth")
    for ours, theirs in [(net, torch.load(CHECKPOINT)), (cnf_2d.CNF_2D(4, 8), checkerboard)]:
        ours.load_state_dict({f"module.{name}": value for name, value in theirs.items()})
        torch.testing.assert_close(dict(ours.state_dict()), dict(theirs), rtol=0, atol=0)


def test_action_and_observables_are_the_authors():
    lattice = Lattice(6, 5.3)
    phi, logq = (torch.from_numpy(OUTPUTS[name]) for name in ("phi_L6", "log_q_train_L6"))
    G = mc_sample.greens_function(phi)
    found = {
        "action_L6": lattice.S(phi),
        "ess": lattice.ESS(phi, logq),
        "greens": G,
        "susceptibility": mc_sample.susceptibilty(G),
        "energy": mc_sample.ising_energy(G),
    }
    for name, value in found.items():
        np.testing.assert_allclose(value, OUTPUTS[name], rtol=1e-5, atol=1e-5, err_msg=name)  # fp32
    masses = mc_sample.pole_mass(torch.cosh(0.3 * (torch.arange(8.0, dtype=torch.float64) - 4)))
    assert masses.tolist() == pytest.approx([0.3] * 6)


def test_open_action_keeps_its_boundary_terms():
    # 9 sites of (4 + m²) + λ each, and 12 links.
    assert Lattice(3, 2.0, pbc=False, m_2=1).S(torch.ones(1, 3, 3)).item() == 9 * (5 + 2) - 2 * 12


def test_log_q_is_the_same_alone_in_a_batch_and_with_gradients(net):
    lattice = Lattice(6, 5.3)
    torch.manual_seed(1)
    phi, logq = sample_fn(lattice, net, batch=8)
    assert (phi.shape, logq.dtype, logq.requires_grad) == ((8, 6, 6), torch.float32, True)
    torch.testing.assert_close(logprob_fn(lattice, net, phi[:1]), logq[:1], **CLOSE)
    torch.manual_seed(1)
    with torch.no_grad():
        torch.testing.assert_close(sample_fn(lattice, net, batch=3), (phi[:3], logq[:3]), **CLOSE)
        torch.testing.assert_close(logprob_fn(lattice, net, phi.double().mT.contiguous().mT), logq, **CLOSE)
        assert not torch.equal(sample_fn(lattice, net, batch=3)[0], phi[:3])


@torch.no_grad()
def test_changes_take_effect_on_the_next_call():
    torch.manual_seed(0)
    lattice, net, phi = Lattice(4, 5.3), l_acnf.l_ACNF(2, 4), torch.randn(2, 4, 4)
    seen = [logprob_fn(lattice, net, phi)]
    lattice.g = 4.0
    seen.append(logprob_fn(lattice, net, phi))
    net.realnvp.t[0].conv3.bias.data += 0.5
    seen.append(logprob_fn(lattice, net, phi))
    assert not torch.equal(seen[0], seen[1]) and not torch.equal(seen[1], seen[2])
    torch.testing.assert_close(seen[2], net.log_prob(lacnf_fast.Lattice(4, 4.0), phi).float(), **CLOSE)
    lattice.L = 5
    assert sample_fn(lattice, net)[0].shape == (100, 5, 5)
    assert logprob_fn(lattice, net, torch.zeros(0, 5, 5)).shape == (0,)


def through_numpy(net):
    net.realnvp.t[0].conv2.weight.detach().numpy()[-1, -1, -1] += 1


def by_an_optimizer(net):
    for weights in net.parameters():
        weights.grad = torch.ones_like(weights)
    torch.optim.SGD(net.parameters(), 0.01).step()


def in_shared_memory(net):
    net.share_memory().realnvp.s_scale[1].data += 1


def by_other_strides(net):
    weight = net.realnvp.t[0].conv1.weight
    weight.data = weight.data.transpose(0, 1)


def by_swapped_layers(net):
    net.realnvp.s, net.realnvp.t = net.realnvp.t, net.realnvp.s


CHANGES = {
    "through NumPy": through_numpy,
    "an optimizer": by_an_optimizer,
    "shared memory": in_shared_memory,
    "other strides": by_other_strides,
    "swapped layers": by_swapped_layers,
    "a state dict": lambda net: net.load_state_dict(l_acnf.l_ACNF(2, 4).state_dict()),
    "an assigned state dict": lambda net: net.load_state_dict(l_acnf.l_ACNF(2, 4).state_dict(), assign=True),
    "a new parameter": lambda net: setattr(net.realnvp.t[1].conv3, "bias", torch.nn.Parameter(torch.ones(1))),
    "a vector": lambda net: vector_to_parameters(1.5 * parameters_to_vector(net.parameters()), net.parameters()),
    "another precision": lambda net: net.double().realnvp.s_scale[0].data.add_(1),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_no_engine_outlives_its_weights(change):
    """Each change is made twice, so the second meets the layout that the first left."""
    torch.manual_seed(0)
    lattice, net, phi = Lattice(2, 5.3), l_acnf.l_ACNF(2, 4), torch.randn(2, 2, 2)
    for _ in range(2):
        before = engine(lattice, net, "cpu")
        assert engine(lattice, net, "cpu") is before
        CHANGES[change](net)
        assert engine(lattice, net, "cpu") is not before
        assert torch.equal(logprob_fn(lattice, net, phi), logprob_fn(lattice, deepcopy(net), phi))


@given(st.data(), st.sampled_from([torch.float32, torch.bfloat16]), st.booleans())
def test_the_least_change_of_any_weight_is_seen(data, dtype, channels_last):
    net = cnf_2d.CNF_2D(1, 4).to(dtype, memory_format=torch.channels_last if channels_last else torch.preserve_format)
    snapshot, weights = Snapshot(net), data.draw(st.sampled_from(list(net.parameters()))).data
    assert snapshot.matches(net)
    where = tuple(data.draw(st.integers(0, size - 1)) for size in weights.shape)
    weights[where] = weights[where].nextafter(torch.tensor(torch.inf, dtype=dtype))
    assert not snapshot.matches(net)


@torch.no_grad()
def test_a_wrapped_net_is_watched_too_and_none_is_kept_alive():
    lattice, net, phi = Lattice(2, 5.3), torch.nn.DataParallel(l_acnf.l_ACNF(2, 4)), torch.randn(2, 2, 2)
    before = logprob_fn(lattice, net, phi)
    net.module.realnvp.s_scale[0].data += 1
    assert not torch.equal(logprob_fn(lattice, net, phi), before)
    gone, net = weakref.ref(net), None
    gc.collect()
    assert gone() is None


def test_the_callers_defaults_do_not_reach_the_engine(net):
    """As in a script that has called set_default_device, or runs under autocast."""
    lattice, phi = Lattice(3, 5.0), torch.randn(2, 3, 3)
    with torch.no_grad(), torch.device("meta"), torch.autocast("cpu"):
        found = engine(lattice, net, "cpu").log_prob(phi)
    torch.testing.assert_close(found, logprob_fn(lattice, net.double(), phi), **CLOSE)


def test_an_imported_model_is_accepted_as_under_the_authors_code(net):
    run = lacnf_fast.FastSampler(Lattice(6, 5.3), model=net, seed=1).run(60_000, method="flow")
    assert run.acceptance > 0.395 - 0.02  # the author's 39.5(3)%; the error here is 0.5%


def test_symmetrized_log_q_is_the_mean_over_a_group(net):
    lattice = Lattice(6, 5.3)
    phi, logq, action = mc_sample.sample_symmetric(lattice, net, batch=5)
    turned = [phi.rot90(k, (1, 2)) for k in range(4)]
    images = [sign * field for field in turned + [field.mT for field in turned] for sign in (1, -1)]
    with torch.no_grad():
        expected = torch.stack([logprob_fn(lattice, net, image) for image in images]).logsumexp(0) - np.log(16)
    torch.testing.assert_close((logq, action), (expected, lattice.S(phi)), **CLOSE)
    moved = {tuple(mc_sample.symmetry_transform(phi[0]).flatten().tolist()) for _ in range(200)}
    assert moved == {tuple(image[0].flatten().tolist()) for image in images}


def chain_is_right(net, steps):
    phi, rejected, *series = mc_sample.metropolis(Lattice(6, 5.3), net, batch=200, steps=steps + 199)
    assert phi.shape == (steps, 6, 6)
    assert torch.equal(rejected[1:], (phi[1:] == phi[:-1]).all((1, 2)).float())
    G = mc_sample.greens_function2(phi)
    torch.testing.assert_close(series, [G[:, 0, 0], mc_sample.susceptibilty(G), mc_sample.ising_energy(G)])
    names = ("phi2", "chi2", "energy")
    found = {name: estimate_series(values.double().numpy()[None]) for name, values in zip(names, series, strict=True)}
    return agrees(found, REFERENCE[lacnf_fast.Lattice(6, 5.3)])


def test_metropolis_is_exact(net):
    assert chain_is_right(net, 5000)


def test_metropolis_with_a_wrong_density_is_caught(net, monkeypatch):
    monkeypatch.setattr(Symmetrized, "_average", lambda self, phi, log_q: 0.8 * log_q)
    assert not chain_is_right(net, 5000)


@pytest.mark.parametrize(("module", "Net"), [(l_acnf, l_acnf.l_ACNF), (cnf_2d, cnf_2d.CNF_2D)])
@pytest.mark.parametrize("own_loop", [False, True])
def test_training_lowers_the_loss(module, Net, own_loop):
    torch.manual_seed(2)
    lattice, net = module.Lattice(3, 5.0), Net(2, 4)

    def loss(batch):
        return lattice.KL_loss(*module.sample_fn(lattice, net, batch)).mean()

    before = loss(500).item()
    if own_loop:
        optimizer = torch.optim.Adam(net.parameters(), 0.05)
        for _ in range(15):
            optimizer.zero_grad()
            loss(32).backward()
            optimizer.step()
    else:
        module.train(lattice, net, batch=32, epochs=15, lr=0.05)
    assert loss(500).item() < before / 2 and lattice.g == 5.0


def test_training_leaves_frozen_parameters_alone():
    torch.manual_seed(2)
    lattice, net = Lattice(3, 5.0), l_acnf.l_ACNF(2, 4)
    net.realnvp.t.requires_grad_(False)
    before = digest(net.realnvp.t), digest(net.realnvp.s)
    l_acnf.train(lattice, net, batch=8, epochs=2)
    assert digest(net.realnvp.t) == before[0] and digest(net.realnvp.s) != before[1]
    with pytest.raises(InputError, match="nothing to train"):
        l_acnf.train(lattice, net.requires_grad_(False))


def test_bad_input_names_its_cause(net):
    lattice, before = Lattice(6, 5.3), digest(net)
    for call, cause in [
        (lambda: Lattice(6, -1), "negative"),
        (lambda: Lattice(6, 0), "diverges"),
        (lambda: logprob_fn(lattice, net, torch.zeros(2, 5, 5)), "shape"),
        (lambda: logprob_fn(lattice, net, torch.full((2, 6, 6), torch.nan)), "NaN"),
        (lambda: sample_fn(lattice, net, batch=0), "batch"),
        (lambda: sample_fn(lattice, net, batch=10**13), "GiB"),
        (lambda: sample_fn(lattice, "net"), "l_ACNF"),
        (lambda: mc_sample.metropolis(lattice, net, steps=10), "one batch"),
        (lambda: l_acnf.train(lattice, "slice"), "l_ACNF"),
        (lambda: l_acnf.train(lattice, net, lr=-1), "lr"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert digest(net) == before
