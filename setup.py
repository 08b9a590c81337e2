"""Builds the native extensions. All other metadata is in pyproject.toml."""

import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# Only explicit fmadd() fuses, so a sample's bits do not depend on the lane or loop copy that computed it.
FLAGS = ["-std=c++20", "-O3", "-g0", "-pthread", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-Wall"]
SITE_FLAGS = ["-fno-tree-ter"]  # or GCC pulls apart the vectors that csrc/common/pack.h interleaves
AVX2 = ["-mavx2", "-mfma", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
# In ascending order, which is also the link order: of an inline function that several objects define, the linker
# keeps the first copy, so no code path can reach instructions above its own set.
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() in ("x86_64", "AMD64"):
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512, "avx512bf16": [*AVX512, "-mavx512bf16"]}

# Machine code for Turing, for Ampere and Ada, and for Hopper; the driver compiles the PTX for anything later. Division
# and roots may be off by 2 ulp, as on the CPU.
CUDA_FLAGS = [
    *("-std=c++20", "-O3", "-Icsrc", "-Xcompiler=-fPIC,-fvisibility=hidden"),
    *("-ftz=true", "-prec-div=false", "-prec-sqrt=false"),
    *(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (75, 80)),
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",
]


def find_nvcc() -> str | None:
    """That of CUDA_HOME if it is set, so an empty one builds no CUDA; else any. Loading a cubin needs CUDA 12.8."""
    if "CUDA_HOME" in os.environ:
        nvcc = os.environ["CUDA_HOME"] and shutil.which("nvcc", path=f"{os.environ['CUDA_HOME']}/bin")
    else:
        nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    release = nvcc and re.search(r"release (\d+)\.(\d+)", subprocess.check_output([nvcc, "--version"], text=True))
    return nvcc if release and (int(release[1]), int(release[2])) >= (12, 8) else None


NVCC = find_nvcc()


def extension(folder: Path) -> Extension:
    """csrc/cpu/NAME or csrc/NAME becomes lacnf_fast._NAME."""
    depends = [*folder.iterdir(), *Path("csrc/common").iterdir(), *Path("csrc/cpu").glob("*.h")]
    return Pybind11Extension(
        f"lacnf_fast._{folder.name}",
        [str(folder / "bindings.cpp")],
        include_dirs=["csrc"],
        depends=sorted(map(str, depends)),
        extra_compile_args=[*FLAGS, "-O2"],
        extra_link_args=["-pthread"],
    )


class BuildExtensions(build_ext):
    """Compiles every source beside an extension's bindings.cpp once per instruction set."""

    def build_extension(self, ext: Extension) -> None:
        folder = Path(ext.sources[0]).parent
        if folder.name == "cuda":
            return self.build_cuda(ext, folder)
        sources = sorted(str(path) for path in folder.glob("*.cpp") if path.name != "bindings.cpp")

        def compile_for(isa: str) -> list[str]:
            return self.compiler.compile(
                sources,
                output_dir=f"{self.build_temp}/{isa}",
                macros=[("LACNF_ISA", isa)],
                include_dirs=["csrc"],
                extra_postargs=FLAGS + INSTRUCTION_SETS[isa] + (SITE_FLAGS if folder.name == "site" else []),
            )

        # Only the slice engine has bf16 code; see dispatch() in csrc/cpu/isa.h.
        wanted = [isa for isa in INSTRUCTION_SETS if isa != "avx512bf16" or folder.name == "slice"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            ext.extra_objects = [path for objects in pool.map(compile_for, wanted) for path in objects]
        super().build_extension(ext)

    def build_cuda(self, ext: Extension, folder: Path) -> None:
        """nvcc links too, since it knows where its static runtime is. Hiding that keeps it apart from PyTorch's."""
        target = Path(self.get_ext_fullpath(ext.name))
        for directory in (target.parent, Path(self.build_temp)):
            directory.mkdir(parents=True, exist_ok=True)

        def compile_one(source: Path) -> str:
            output = f"{self.build_temp}/{source.name}.o"
            subprocess.run([NVCC, *CUDA_FLAGS, "-c", source, "-o", output], check=True)
            return output

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            kernels = pool.map(compile_one, sorted(folder.glob("*.cu")))
            bindings = self.compiler.compile(
                ext.sources, self.build_temp, include_dirs=ext.include_dirs, extra_postargs=[*FLAGS, "-O1"]
            )
            link = ["-shared", "-cudart=static", "-Xlinker=--exclude-libs=ALL", "-o", target]
            subprocess.run([NVCC, *link, *bindings, *kernels], check=True)


setup(
    packages=[*find_packages(include=["lacnf_fast*"]), "lacnf_fast.kernels"],
    package_dir={"lacnf_fast": "lacnf_fast", "lacnf_fast.kernels": "kernels"},
    ext_modules=[
        *(extension(path.parent) for path in sorted(Path("csrc/cpu").glob("*/bindings.cpp"))),
        *([extension(Path("csrc/cuda"))] if NVCC else []),
    ],
    cmdclass={"build_ext": BuildExtensions},
    options={"build_ext": {"parallel": os.cpu_count()}},  # each module ends with one long compilation, of its bindings
)
