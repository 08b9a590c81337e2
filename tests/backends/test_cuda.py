"""The CUDA back ends, C++ included, on the host."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import cuda_shim
import numpy as np
import pytest
import torch
from gpu_checks import CPU, FIRST, KEY, assert_close, drawn, poisoned_memory, reference_draws, site_flow, slice_flow

import lacnf_fast
from lacnf_fast import Lattice, streams
from lacnf_fast.backends.choose import ENGINES
from lacnf_fast.backends.gpu import self_check
from lacnf_fast.backends.gpu_slice import SliceJob
from lacnf_fast.errors import InputError, LacnfError
from lacnf_fast.kernels.launch import Launch


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    return cuda_shim.build(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def runtime(extension, monkeypatch):
    runtime, compiled = cuda_shim.Runtime(extension), Launch.compiled

    def noting(launch, capability):
        kernel = compiled(launch, capability)
        runtime.compiled[kernel.name] = launch, kernel
        return kernel

    stream = SimpleNamespace(device_index=cuda_shim.DEVICE, cuda_stream=cuda_shim.STREAM)
    monkeypatch.setattr(Launch, "compiled", noting)
    monkeypatch.setattr(lacnf_fast, "_cuda", extension, raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: cuda_shim.DEVICE)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    with poisoned_memory():
        yield runtime
    assert not runtime.faults


def on_host(flow, lattice):
    """The back end from a private copy of its module, which is bound to the shim."""
    module, name = ENGINES[flow.kind]["cuda"]
    return runpy.run_module(f"lacnf_fast.backends.{module}")[name](flow, lattice, CPU)


def test_the_slice_loop_launches_each_kernel_as_its_ptx_declares(runtime):
    lattice, flow = Lattice((3, 5), lam=5.1), slice_flow(2, 6)
    backend, expected = on_host(flow, lattice), reference_draws(flow, lattice, 26)
    found = drawn(backend, 26)  # two programs
    assert_close(vars(found), expected)
    order = [(launch.kernel.__name__, t) for launch, t in SliceJob(backend.for_draws, 1, False, 1).order()]
    assert runtime.launched == order
    assert_close({"log_q": backend.log_prob(torch.from_numpy(found.fields[1:3]))}, expected[1:3])
    assert len(runtime.loaded) == 3


def test_the_noise_is_that_of_every_back_end(runtime, monkeypatch):
    lattice = Lattice((3, 7), lam=5.1)
    monkeypatch.setattr(runtime, "launch", lambda *_: None)  # so the fields stay the noise
    found = on_host(slice_flow(1, 2), lattice).sample(KEY, FIRST, 50)[0]
    np.testing.assert_allclose(found, streams.normal(KEY, FIRST, 50, lattice.shape), rtol=0, atol=1e-6)  # fused or not


def test_a_missing_argument_is_caught_and_the_runtimes_error_is_raised(runtime, monkeypatch):
    bound = Launch.bound
    backend = on_host(slice_flow(1, 2), Lattice(2, lam=5.1))
    monkeypatch.setattr(runtime, "launch", lambda *_: None)
    drawn(backend, 1)
    monkeypatch.delattr(runtime, "launch")

    def short(*arguments):
        launch = bound(*arguments)
        return replace(launch, arguments=launch.arguments[:-1])

    monkeypatch.setattr(Launch, "compiled", lambda launch, _: runtime.compiled[launch.kernel.__name__][1])
    monkeypatch.setattr(Launch, "bound", short)
    with pytest.raises(RuntimeError, match="CUDA failed to launch a Triton kernel: refused"):
        drawn(backend, 1)
    assert "24 arguments for 25 parameters" in str(runtime.faults.pop())


@pytest.mark.parametrize(
    ("shape", "boundary"), [((5, 7), "periodic"), ((4, 3), "open"), ((9,), "periodic"), ((3, 2, 4), "periodic")]
)
def test_the_site_kernel_matches_the_reference(runtime, shape, boundary):
    lattice, flow = Lattice(shape, lam=5.1, boundary=boundary), site_flow(len(shape))
    backend, expected = on_host(flow, lattice), reference_draws(flow, lattice, 270)  # two blocks, and half a thread
    found = drawn(backend, 270)
    assert_close(vars(found), expected)
    assert_close({"log_q": backend.log_prob(torch.from_numpy(found.fields))}, expected)

    backend.batch_without_fields = 9
    assert_close(vars(drawn(backend, 270, fields=False)), found, tolerance=0)


def test_the_self_check_takes_slices_too_large_for_the_reference(runtime):
    lattice, flow = Lattice((2, 128, 256), lam=5.1), site_flow(3)
    with pytest.raises(InputError, match="the site flow's reference on a lattice"):
        flow.log_prob(lattice, torch.zeros(1, *lattice.shape))
    self_check(on_host(flow, lattice), flow)
    with pytest.raises(LacnfError, match="disagrees"):
        self_check(on_host(site_flow(3, width=3), lattice), site_flow(3, width=4))


def test_every_slot_of_every_sample_has_a_word_of_the_scratch(runtime, monkeypatch):
    """Threads run one after another here, which would hide two of them sharing a word."""
    lattice, flow, scratches = Lattice((3, 90), lam=5.1), site_flow(), []
    backend, draw = on_host(flow, lattice), lacnf_fast._cuda.site_draw
    monkeypatch.setattr(lacnf_fast._cuda, "site_draw", lambda *given: (scratches.append(given[2]), draw(*given)))
    assert_close(vars(drawn(backend, 9)), reference_draws(flow, lattice, 9))
    assert not scratches[0].isnan().any()
