import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch
from oracles import agrees, free_field
from toys import FREE, GaussianFlow

from lacnf_fast import FastSampler, InputError, Lattice, native
from lacnf_fast.chains import runner
from lacnf_fast.plan import Settings
from lacnf_fast.storage.models import new_flow

LATTICE = Lattice(6, lam=5.3)
SITE = new_flow("site", {"ndim": 2})

lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15 on")


def sampler(**options):
    return FastSampler(LATTICE, SITE, **{"seed": 1, "device": "cpu"} | options)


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
    for fields in (
        phi.double(),
        phi.mT.contiguous().mT,
        phi.numpy(),
        phi.numpy().astype(">f4"),
        phi.clone().requires_grad_(),
    ):
        torch.testing.assert_close(own.log_prob(fields), log_q, **tolerance)
    assert (own.log_prob(phi.double()).dtype, own.log_prob(phi.half()).dtype) == (torch.float64, torch.float32)
    assert [own.log_prob(x).shape for x in (phi[0], phi[:0], phi.view(3, 4, 6, 6))] == [(), (0,), (3, 4)]


@pytest.mark.skipif(psutil.virtual_memory().total < 2**34, reason="needs 8 GiB of addresses, though no memory")
def test_offsets_do_not_wrap_past_2_to_the_31_values():
    own = FastSampler(Lattice(16, 4.99), "site-2", "cpu", seed=1)
    last, log_q = own.sample(3)
    phi = np.zeros((2**31 // 16**2 + 3, 16, 16), np.float32)  # pages that are only read take no memory
    phi[-3:] = last.numpy()
    torch.testing.assert_close(own.log_prob(torch.from_numpy(phi))[-3:], log_q, atol=1e-3, rtol=0)  # fp32, 256 sites


def test_the_callers_pytorch_settings_change_no_draw():
    expected = sampler().sample(3)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            found = sampler().sample(3)
    finally:
        torch.set_default_dtype(torch.float32)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("method", ["cluster", "hmc"])
def test_more_chains_are_right_and_are_resumed_in_that_number(method, tmp_path):
    def run(n, threads=1, **options):
        return FastSampler(FREE, threads=threads, seed=1).run(n, **options)

    whole = run(25_600, threads=16, method=method, chains=256)
    assert whole.chains == 256
    assert agrees(whole.observables, free_field(FREE))
    run(512, method=method, out=tmp_path, chains=256)
    with pytest.raises(InputError, match="256 chains"):
        run(25_600, method=method, out=tmp_path, chains=64, resume=True)
    assert np.array_equal(run(25_600, out=tmp_path, resume=True).series["chi2"], whole.series["chi2"])


@pytest.mark.parametrize(
    ("extent", "model", "asked", "resampled"),
    [
        (20, None, None, False),
        (21, None, None, True),
        (21, "slice", None, False),
        (8, None, True, True),
        (21, None, False, False),
    ],
)
def test_large_site_flows_resample_unless_told_and_a_resumed_run_stays_as_it_was(
    extent, model, asked, resampled, tmp_path
):
    def own(resample):
        return FastSampler(Lattice(extent, 5), model, "cpu", seed=1, resample=resample)

    assert own(asked).run(50, out=tmp_path).info["parameters"].get("resample", False) == resampled
    with pytest.raises(InputError, match="resampling"):
        own(not resampled).run(100, out=tmp_path, resume=True)
    resumed = own(None).run(100, out=tmp_path, resume=True)
    assert np.array_equal(resumed.series["chi2"], own(asked).run(100).series["chi2"])


def test_the_model_is_a_snapshot_and_the_lattice_may_be_the_authors():
    flow = new_flow("site", {"ndim": 2})
    own = FastSampler(SimpleNamespace(L=6, g=5.3, pbc=True, m_2=-4), flow, device="cpu", seed=1)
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_cuda_goes_on_on_the_cpu_or_says_why_not():
    free, bound = sampler(device=None), sampler(device="cuda")
    assert free.sample(5)[0].is_cuda and bound.sample(5)[0].is_cuda

    def forked():
        with pytest.raises(InputError, match="fork"):
            bound.sample(5)
        send.send(free.sample(5)[0].numpy())

    receive, send = multiprocessing.Pipe(duplex=False)
    multiprocessing.get_context("fork").Process(target=forked, daemon=True).start()
    assert receive.poll(60), "the child hangs or fails"
    np.testing.assert_allclose(receive.recv(), free.sample(5)[0].cpu(), atol=1e-3, rtol=0)  # fp32, fed back 36 times


def test_a_back_end_is_built_once_and_again_when_cuda_is_lost(monkeypatch):
    monkeypatch.setattr(Settings, "make_backend", lambda self, make=Settings.make_backend: built(make(self)))
    built = Mock(side_effect=lambda backend: backend)
    own = FastSampler(LATTICE, device="cpu")
    own.run(100), own.run(100), own.sample(1)
    assert built.call_count == 1
    monkeypatch.setattr(native, "cuda_is_lost", lambda: True)
    own.sample(1)
    assert (built.call_count, native.has_gpu()) == (2, False)


def test_ctrl_c_ends_a_run_and_leaves_the_sampler_usable(ctrl_c):
    own = sampler()
    with pytest.raises(KeyboardInterrupt):
        own.run(10**6, measure=lambda phi: (ctrl_c(1e-4), phi[:, 0, 0])[1])
    ctrl_c(0)
    assert own.run(100).n == 100


@pytest.mark.parametrize("lattice", [Lattice.hopping(6, 0.2, 0), Lattice.halved(6, 1.0, 0)], ids=str)
def test_everything_is_in_the_convention_of_the_couplings(lattice):
    own = FastSampler(lattice, GaussianFlow(lattice.standard), device="cpu", seed=2)
    hessian = torch.autograd.functional.hessian(lattice.action, torch.zeros(6, 6).double()).reshape(36, 36)
    exact = torch.distributions.MultivariateNormal(torch.zeros(36).double(), precision_matrix=hessian)
    phi, log_q = own.sample(50)
    for found in (log_q, own.log_prob(phi)):
        torch.testing.assert_close(found, exact.log_prob(phi.flatten(1).double()).float(), atol=1e-4, rtol=0)  # fp32

    wide = GaussianFlow(lattice.standard, width=1.02)
    run = FastSampler(lattice, wide, device="cpu", seed=2).run(5000, keep_fields=True)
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
        (lambda: sampler().run(10, chains=64), "chains needs"),
        (lambda: sampler().run(10, "cluster", chains=20), "multiple of 16"),
        (lambda: sampler().run(10, resume=True), "directory"),
        (lambda: sampler(backend="reference").run(10, "hmc"), "runs on backend 'cpu'"),
        (lambda: sampler(symmetrize=True).run(10, "cluster"), "symmetrize is for the flow"),
        (lambda: sampler(resample=True).run(10, "cluster"), "resample is for the flow"),
        (lambda: sampler().log_prob(torch.zeros(3, 6, 5)), "shape"),
        (lambda: sampler().log_prob(torch.full((3, 6, 6), torch.nan)), "NaN"),
    ],
)
def test_bad_calls_are_refused_at_once(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@lazy_imports
def test_the_extensions_need_no_pytorch_and_so_survive_its_upgrade():
    script = """if True:
        import psutil
        from lacnf_fast import _classical, _core, _site, _slice
        assert not any("libtorch" in part.path or "libc10" in part.path for part in psutil.Process().memory_maps())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@lazy_imports
def test_commands_import_only_what_they_use():
    script = """if True:
        import sys
        from lacnf_fast.cli import main
        def loaded(*names): return [name for name in names if name in sys.modules]
        main(["--help"]), main(["sample", "--help"])
        assert not loaded("torch", "numpy", "scipy", "matplotlib"), "help"
        assert main("sample -L 8 --lam 6 -n 6400 --method cluster".split()) == 0
        assert not loaded("torch"), "a classical run"
        assert main("sample -L 8 --lam 6 -n 6400 --device cpu".split()) == 0
        assert not loaded("scipy", "matplotlib", "triton", "pytorch_optimizer"), "a flow run"
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
