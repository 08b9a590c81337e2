"""Every kernel configuration, compiled with no GPU. Registers and spills are recorded as each test's properties."""

import re
import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
import triton
from gpu_checks import CPU, slice_flow
from kernel_resources import CONFIGURATIONS, cuda_resources, triton_resources
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from lacnf_fast import Lattice
from lacnf_fast.backends.gpu_slice import SliceJob, SliceModel
from lacnf_fast.backends.slice_pack import pack
from lacnf_fast.kernels.tiling import SHARED_BYTES, tiling_for

MOST_STACK = 320  # bytes. The widest tiles park some addresses there, outside the inner loops.


@pytest.fixture(scope="module")
def compiled():
    return triton_resources()


def label(configuration):
    precision, tiling, capability = configuration
    return f"{precision}-{'wide' if tiling.wide else tiling.columns}-sm_{capability}"


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=label)
def test_a_configuration_fits_and_runs_on_tensor_cores(compiled, configuration, record_property):
    precision, _, capability = configuration
    instruction = {80: r"mma\.sync", 90: r"wgmma\.mma_async"}[capability]
    operand = {"bf16": "bf16", "fp32": "tf32"}[precision]
    for name, kernel in compiled[configuration].items():
        record_property(name, f"{kernel.registers} registers, {kernel.stack} B of stack, {kernel.shared} B shared")
        assert kernel.shared <= SHARED_BYTES
        assert kernel.stack <= MOST_STACK
        assert "ld.global.nc" not in kernel.ptx  # such a load may miss what its own program has stored
        if name != "totals":
            assert re.search(rf"{instruction}\S*\.f32\.{operand}\.{operand}", kernel.ptx)
            assert "cp.async.cg.shared.global" in kernel.ptx  # the weights stream in aligned 16-byte pieces
        if kernel.stack:
            hot = [loop for loop in kernel.inner_loops() if "MMA" in loop]
            assert hot and not any(re.search(r"\b(LDL|STL)\b", loop) for loop in hot), name


def test_compiling_on_demand_gives_the_same_code(monkeypatch):
    """So the checks above hold for backend "triton" too, and no value of an argument, such as 1, compiles anew."""
    target, run, made = GPUTarget("cuda", 90, 32), JITFunction.run, []
    driver = SimpleNamespace(get_current_device=lambda: -1, get_current_stream=int, get_current_target=lambda: target)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(JITFunction, "run", lambda *args, **given: made.append(run(*args, **given | {"warmup": True})))

    lattice = Lattice(16, lam=1)
    model = SliceModel(pack(slice_flow(1, 2), lattice), lattice, tiling_for(2, "bf16"), torch.bfloat16, CPU)
    for launch in SliceJob(model, 1, False, 1).launches:
        launch.run(1)
        assert made.pop().asm["ptx"] == launch.compiled(90).asm["ptx"]


@pytest.mark.skipif(not (shutil.which("nvcc") or find_spec("lacnf_fast._cuda")), reason="no CUDA toolkit")
def test_the_cuda_kernels_are_built_and_do_not_spill(record_property):
    found = cuda_resources()
    for capability in (75, 80, 90):
        for kernel in ("noise_kernel", "site_kernel"):
            assert any(sm == capability and kernel in name for sm, name in found)
    for (capability, name), (registers, stack) in found.items():
        record_property(f"sm_{capability} {name}", f"{registers} registers, {stack} B of stack")
        assert stack == 0
