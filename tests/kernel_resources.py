"""What the compilers make of the GPU kernels. Run as a script, it prints the tables of docs/gpu.md."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from tempfile import NamedTemporaryFile

import triton
from gpu_checks import CPU, slice_flow

from lacnf_fast import Lattice, native
from lacnf_fast.backends.gpu_slice import OPERANDS, SliceJob, SliceModel
from lacnf_fast.backends.slice_pack import pack
from lacnf_fast.kernels.tiling import TILINGS

CAPABILITIES = (80, 90)
CONFIGURATIONS = [(name, tiling, sm) for name in TILINGS for tiling in TILINGS[name] for sm in CAPABILITIES]


@dataclass(frozen=True)
class Resources:
    registers: int
    stack: int  # bytes per thread, of spills and of arrays that are not in registers
    shared: int
    ptx: str
    sass: str

    def inner_loops(self):
        """The machine code of each loop that holds no other."""
        jumps = re.finditer(r"BRA.*`\((\.L_x_\d+)\)", self.sass)
        spans = [(self.sass.index(f"\n{jump[1]}:"), jump.start()) for jump in jumps]
        loops = [(start, end) for start, end in spans if start < end]
        return [self.sass[start:end] for start, end in loops if not any(start < other < end for other, _ in loops)]


def _output(tool, *arguments):
    return subprocess.run([tool.path, *arguments], capture_output=True, text=True, check=True).stdout


def _resources(compiled):
    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = re.search(r"REG:(\d+) STACK:(\d+)", _output(triton.knobs.nvidia.cuobjdump, "-res-usage", cubin.name))
        sass = _output(triton.knobs.nvidia.nvdisasm, "-c", "-ndf", cubin.name) if int(usage[2]) else ""
    return Resources(int(usage[1]), int(usage[2]), compiled.metadata.shared, compiled.asm["ptx"], sass)


def triton_resources():
    """(precision, tiling, capability) → {kernel: Resources}. Only a kernel with a stack is disassembled."""
    lattice = Lattice(2, lam=1)
    plain = pack(slice_flow(1, 2), lattice)

    def compile_one(configuration):
        precision, tiling, capability = configuration
        job = SliceJob(SliceModel(plain, lattice, tiling, OPERANDS[precision], CPU), 1, False, 1)
        return {launch.kernel.__name__: _resources(launch.compiled(capability)) for launch in job.launches}

    with ThreadPoolExecutor(native.thread_count(None)) as pool:
        return dict(zip(CONFIGURATIONS, pool.map(compile_one, CONFIGURATIONS), strict=True))


def cuda_resources():
    """(capability, mangled name) → (registers, stack), as nvcc built them into the extension."""
    listing = _output(triton.knobs.nvidia.cuobjdump, "-res-usage", find_spec("lacnf_fast._cuda").origin)
    return {
        (int(section[:2]), name): (int(registers), int(stack))
        for section in listing.split("arch = sm_")[1:]
        for name, registers, stack in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", section)
    }


if __name__ == "__main__":
    found = triton_resources()
    for precision, tiling, _ in CONFIGURATIONS[:: len(CAPABILITIES)]:
        kernels = [found[precision, tiling, sm][name] for name in ("features", "couplings") for sm in CAPABILITIES]
        cells = [f"{kernel.registers} / {kernel.stack} / {kernel.shared / 1024:.0f}" for kernel in kernels]
        print("|", " | ".join([precision, "wider" if tiling.wide else f"≤ {tiling.columns}", *cells]), "|")
    for (capability, name), (registers, stack) in cuda_resources().items():
        print(f"sm_{capability}: {registers} registers, {stack} bytes of stack, {name}")
