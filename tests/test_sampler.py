import multiprocessing
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from oracles import agrees, free_field
from toys import FREE, GaussianFlow

from lacnf_fast import FastSampler, InputError, Lattice
from lacnf_fast.chains import runner
from lacnf_fast.storage.models import new_flow

LATTICE = Lattice(6, lam=5.3)
SITE = new_flow("site", {"ndim": 2})


def sampler(**options):
    return FastSampler(LATTICE, SITE, **{"seed": 1} | options)


def test_each_call_continues_the_stream():
    (phi, log_q), pieces = sampler().sample(30), sampler()
    assert (phi.shape, phi.dtype, log_q.shape, log_q.dtype) == ((30, 6, 6), torch.float32, (30,), torch.float32)
    assert torch.equal(torch.cat([pieces.sample(n)[0] for n in (1, 7, 22)]), phi)
    first, second = (pieces.run(500).series["log_w"] for _ in range(2))
    assert np.array_equal(first, sampler().run(500).series["log_w"])
    assert not np.isin(second, first).any()


def test_a_fresh_seed_is_recorded():
    run = sampler(seed=None).run(100)
    assert np.array_equal(run.series["log_w"], sampler(seed=run.seed).run(100).series["log_w"])
    assert sampler(seed=None).seed != run.seed


@pytest.mark.parametrize("method", ["flow", "cluster", "hmc", "metropolis"])
def test_a_chain_depends_on_neither_threads_nor_blocks_nor_what_is_kept(method, monkeypatch):
    plain = sampler(threads=1).run(3200, method)
    monkeypatch.setattr(runner, "BLOCK_BYTES", 40_000)
    other = sampler(threads=3).run(3200, method, keep_fields=True, measure=lambda phi: phi[:, 0])
    assert all(np.array_equal(plain.series[name], other.series[name]) for name in plain.series)
    assert np.array_equal(other.series["measure"], other.fields[:, :, 0])
    assert (plain.n, plain.series["chi2"].shape) == (3200, (plain.chains, 3200 // plain.chains))


def test_log_prob_takes_any_layout_and_keeps_the_dtype():
    phi, log_q = (own := sampler()).sample(12)
    tolerance = {"atol": 1e-4, "rtol": 0, "check_dtype": False}  # fp32, over 36 sites
    for fields in (phi.double(), phi.mT.contiguous().mT, phi.numpy(), phi.clone().requires_grad_()):
        torch.testing.assert_close(own.log_prob(fields), log_q, **tolerance)
    assert (own.log_prob(phi.double()).dtype, own.log_prob(phi.half()).dtype) == (torch.float64, torch.float32)
    assert [own.log_prob(x).shape for x in (phi[0], phi[:0], phi.view(3, 4, 6, 6))] == [(), (0,), (3, 4)]


def test_the_model_is_a_snapshot_and_the_lattice_may_be_the_authors():
    flow = new_flow("site", {"ndim": 2})
    own = FastSampler(SimpleNamespace(L=6, g=5.3, pbc=True, m_2=-4), flow, seed=1)
    for weights in flow.parameters():
        weights.data += 1
    assert torch.equal(pickle.loads(pickle.dumps(own)).sample(3)[0], sampler().sample(3)[0])


def test_threads_share_a_sampler_without_repeats():
    shared = sampler()
    with ThreadPoolExecutor(4) as pool:
        log_q = torch.cat([log_q for _, log_q in pool.map(shared.sample, [25] * 16)])
        runs = list(pool.map(shared.run, [200] * 4))
    assert torch.equal(log_q.sort().values, sampler().sample(400)[1].sort().values)
    assert sorted(run.info["stream"] for run in runs) == [0, 1, 2, 3]


def go_on(own):
    phi, log_q = own.sample(40_000)  # enough for PyTorch to want its threads
    return log_q.numpy(), own.log_prob(phi).numpy(), own.run(300).series["chi2"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_pickled_and_forked_samplers_go_on_like_the_original():
    threads, own = torch.get_num_threads(), sampler(threads=2)
    torch.set_num_threads(2)
    go_on(own)
    torch.set_num_threads(2)
    receive, send = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: send.send(go_on(own)), daemon=True)
    child.start()
    torch.set_num_threads(threads)
    assert receive.poll(120), "the child hangs"
    np.testing.assert_equal([receive.recv(), go_on(pickle.loads(pickle.dumps(own)))], [go_on(own)] * 2)


def test_ctrl_c_ends_a_run_and_leaves_the_sampler_usable():
    own, before = sampler(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        own.run(10**6, measure=lambda phi: (signal.setitimer(signal.ITIMER_REAL, 1e-4), phi[:, 0, 0])[1])
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
    assert own.run(100).n == 100


@pytest.mark.parametrize("lattice", [Lattice.hopping(6, 0.2, 0), Lattice.halved(6, 1.0, 0)], ids=str)
def test_everything_is_in_the_convention_of_the_couplings(lattice):
    own = FastSampler(lattice, GaussianFlow(lattice.standard), seed=2)
    hessian = torch.autograd.functional.hessian(lattice.action, torch.zeros(6, 6).double()).reshape(36, 36)
    exact = torch.distributions.MultivariateNormal(torch.zeros(36).double(), precision_matrix=hessian)
    phi, log_q = own.sample(50)
    for found in (log_q, own.log_prob(phi)):
        torch.testing.assert_close(found, exact.log_prob(phi.flatten(1).double()).float(), atol=1e-4, rtol=0)  # fp32

    run = FastSampler(lattice, GaussianFlow(lattice.standard, width=1.02), seed=2).run(5000, keep_fields=True)
    spread = exact.covariance_matrix
    truth = {"phi2": spread[0, 0], "chi2": spread[0].sum(), "energy": spread[0, 1], "action_density": 0.5}
    truth["log_z"] = -exact.log_prob(exact.mean)
    assert agrees(run.observables, {name: (float(value), 0) for name, value in truth.items()})
    assert not agrees(run.observables, free_field(lattice.standard))
    assert lattice.action(run.fields[0]).numpy() / 36 == pytest.approx(run.series["action_density"][0], abs=1e-5)
    assert (run.as_dict()["convention"], run.as_dict()["couplings"]) == (lattice.convention, lattice.couplings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "no-such-model"}, "neither a file nor a shipped model"),
        ({"model": GaussianFlow(), "backend": "cpu"}, "does not run on"),
        ({"backend": "tpu"}, "backend must be"),
        ({"precision": "fp8"}, "precision must be"),
        ({"precision": "bf16"}, "slice flow"),
        ({"device": "nowhere"}, "device"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings_are_refused_at_construction(options, cause):
    with pytest.raises(InputError, match=cause):
        FastSampler(FREE, **options)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sampler().run(0), "n must be"),
        (lambda: sampler().run(2.5), "n must be"),
        (lambda: sampler().run(10**13), "limited to"),
        (lambda: sampler().run(10**12), "GiB"),
        (lambda: sampler().sample(10**12), "GiB"),
        (lambda: sampler().run(10, "gibbs"), "method must be"),
        (lambda: sampler().run(10, resume=True), "directory"),
        (lambda: sampler(backend="reference").run(10, "hmc"), "runs on backend 'cpu'"),
        (lambda: sampler(symmetrize=True).run(10, "cluster"), "symmetrize is for the flow"),
        (lambda: sampler().log_prob(torch.zeros(3, 6, 5)), "shape"),
        (lambda: sampler().log_prob(torch.full((3, 6, 6), torch.nan)), "NaN"),
    ],
)
def test_bad_calls_are_refused_at_once(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_commands_import_only_what_they_use():
    script = """if True:
        import sys
        from lacnf_fast.cli import main
        def loaded(*names): return [name for name in names if name in sys.modules]
        main(["--help"]), main(["sample", "--help"])
        assert not loaded("torch", "numpy", "scipy", "matplotlib"), "help"
        assert main("sample -L 8 --lam 6 -n 6400 --method cluster".split()) == 0
        assert not loaded("lacnf_fast.defaults", "lacnf_fast.flows.site"), "a classical run"
        assert main("sample -L 8 --lam 6 -n 6400".split()) == 0
        assert not loaded("scipy", "matplotlib", "triton", "pytorch_optimizer"), "a flow run"
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
