"""Training, the drop-in and `lacnf profile` on a real GPU. With LACNF_REHEARSE set, the CPU stands in."""

import json
import os
from dataclasses import replace

import pytest
import torch
from oracles import DATA, REFERENCE, agrees

from lacnf_fast import Lattice, train
from lacnf_fast.analysis.gamma import estimate_series
from lacnf_fast.dropin import cnf_2d, l_acnf, mc_sample
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import load_model, new_flow
from lacnf_fast.training import couplings, site
from lacnf_fast.training.quality import Probe

REHEARSAL = "LACNF_REHEARSE" in os.environ
DEVICE = "cpu" if REHEARSAL else "cuda"
SMALL = Lattice(4, 5.0)
SIZE = {"depth": 2, "width": 16}  # the width of the shipped slice flow, whose compiled kernels then serve
CLOSE = {"rtol": 0, "atol": 2e-3}  # fp32 networks over 36 sites, with products of 21 bits on the GPU

pytestmark = pytest.mark.skipif(not (REHEARSAL or torch.cuda.is_available()), reason="there is no GPU")


@pytest.mark.parametrize(
    ("kind", "config", "recipe"),
    [
        ("site", {"width": 2}, site.RECIPE),
        ("slice", SIZE, couplings.fast_recipe("slice")),
        ("slice", SIZE | {"batch_norm": True}, couplings.paper_recipe("slice")),
        ("checkerboard", SIZE, couplings.fast_recipe("checkerboard")),
    ],
    ids=["site", "slice", "slice with BatchNorm", "checkerboard"],
)
def test_training_improves_a_flow(kind, config, recipe):
    """With Adam, which needs no further package."""
    recipe = replace(recipe, optimizer=torch.optim.Adam, schedule=lambda done, step: 1 - done, probe_sites=4096)
    start, probe = new_flow(kind, config), Probe([SMALL], 4096, 0, torch.device("cpu"), 1)
    trained = train(SMALL, start, recipe=recipe, steps=30, lr=0.02, batch_sites=1024, seed=1, threads=1, device=DEVICE)
    assert (trained.info["device"], trained.info["skipped_steps"]) == (DEVICE, 0)
    assert {weights.device.type for weights in trained.flow.parameters()} == {"cpu"}
    assert probe(trained.flow).spread < 0.75 * probe(start).spread


@pytest.mark.parametrize(("kind", "config"), [("site", {"width": 2}), ("slice", SIZE)], ids=["site", "slice"])
def test_a_training_resumes_on_either_device(kind, config, tmp_path):
    pytest.importorskip("pytorch_optimizer")
    job = {"flow": kind, "config": config, "batch_sites": 512, "threads": 1, "out": tmp_path / "model", "resume": True}
    for steps, device in [(4, DEVICE), (8, "cpu"), (12, DEVICE)]:  # SOAP renews its bases after 10 steps
        trained = train(SMALL, **job, steps=steps, device=device, seed=1)
        assert (trained.steps, trained.info["skipped_steps"], trained.info["retreats"]) == (steps, 0, 0)
        assert digest(load_model(job["out"])) == digest(trained.flow)


@pytest.fixture
def net():
    torch.manual_seed(0)
    net = l_acnf.l_ACNF(6, 24).to(DEVICE)
    net.load_state_dict(torch.load(DATA / "author" / "slice_depth6_width24.pth", map_location=DEVICE))
    return net


def test_the_drop_in_gives_one_density_on_every_path(net):
    lattice = l_acnf.Lattice(6, 5.3)
    torch.manual_seed(1)
    phi, logq = l_acnf.sample_fn(lattice, net, 8, DEVICE)
    lattice.KL_loss(phi, logq).mean().backward()
    assert {tensor.device.type for tensor in (phi, logq, *(weights.grad for weights in net.parameters()))} == {DEVICE}
    torch.testing.assert_close(l_acnf.logprob_fn(lattice, net, phi), logq, **CLOSE)
    with torch.no_grad():
        torch.manual_seed(1)
        torch.testing.assert_close(l_acnf.sample_fn(lattice, net, 8, DEVICE), (phi, logq), **CLOSE)
        torch.testing.assert_close(l_acnf.logprob_fn(lattice, net, phi), logq, **CLOSE)
        torch.testing.assert_close(l_acnf.logprob_fn(lattice, net, phi.cpu()), logq.cpu(), **CLOSE)
        torch.testing.assert_close(l_acnf.logprob_fn(lattice, net.cpu(), phi), logq, **CLOSE)


def test_the_drop_in_sees_a_changed_weight(net):
    lattice, phi = l_acnf.Lattice(6, 5.3), 0.5 * torch.randn(4, 6, 6, device=DEVICE)
    with torch.no_grad():
        before = l_acnf.logprob_fn(lattice, net, phi)
        net.realnvp.t[0].conv3.bias.data += 0.5
        after = l_acnf.logprob_fn(lattice, net, phi)
    assert (after - before).abs().max() > 0.1
    torch.testing.assert_close(after, l_acnf.logprob_fn(lattice, net, phi), **CLOSE)


@pytest.mark.parametrize("g", [5.3, 4.0])
def test_the_drop_ins_chain_gives_the_known_observables_at_their_coupling_alone(net, g):
    phi, rejected, *series = mc_sample.metropolis(l_acnf.Lattice(6, g), net, 200, 5000, DEVICE)
    G = mc_sample.greens_function2(phi, DEVICE)
    assert {tensor.device.type for tensor in (phi, rejected, mc_sample.symmetry_transform(phi[0]))} == {DEVICE}
    torch.testing.assert_close(series, [G[:, 0, 0], mc_sample.susceptibilty(G), mc_sample.ising_energy(G)], **CLOSE)
    rows = zip(("phi2", "chi2", "energy"), series, strict=True)
    found = {name: estimate_series(values.double().cpu().numpy()[None]) for name, values in rows}
    assert agrees(found, REFERENCE[Lattice(6, 5.3)]) == (g == 5.3)


@pytest.mark.parametrize("Net", [l_acnf.l_ACNF, cnf_2d.CNF_2D])
def test_the_drop_in_trains_a_net_where_it_is(Net):
    torch.manual_seed(2)
    lattice, net = l_acnf.Lattice(3, 5.0), Net(**SIZE).to(DEVICE)

    @torch.no_grad()
    def loss():
        return lattice.KL_loss(*l_acnf.sample_fn(lattice, net, 500, DEVICE)).mean()

    before = loss()
    l_acnf.train(lattice, net, batch=32, epochs=15, lr=0.02, device=DEVICE)
    assert loss() < before / 2
    assert {weights.device.type for weights in net.parameters()} == {DEVICE}


@pytest.mark.parametrize(
    ("backend", "words"),
    [("cuda", "--model site"), ("cuda", "--model slice --symmetrize"), ("triton", "--model slice")],
)
def test_profile(backend, words, tmp_path, capsys):
    pytest.importorskip("typer", "0.37")
    from lacnf_fast.cli import main

    trace, backend = tmp_path / "trace.json", "cpu" if REHEARSAL else backend
    command = f"profile -L 8 --lam 6 --backend {backend} {words} --seconds 0.02 --threads 1 --json"
    assert main([*command.split(), "--trace", str(trace)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["device"].startswith(DEVICE) and found["backend"] == backend
    rates = [point["samples_per_second"] for point in found["throughput"]]
    assert min(rates) > 0 and min(found["stages"].values()) >= 0 < found["stages"]["accept"]
    assert (found["peak_device_memory"] is None) == REHEARSAL and found["peak_flops"] > 0
    assert "lacnf::FlowChain.advance" in {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}
