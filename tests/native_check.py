"""Runs the tests of the CPU kernels on another build of them, made in a temporary folder.

    python tests/native_check.py address    # AddressSanitizer
    python tests/native_check.py thread     # ThreadSanitizer
    python tests/native_check.py arm        # the baseline kernels for aarch64, under qemu

Further arguments go to pytest, where paths replace the tests. It needs Linux and GCC, and for `arm` Debian's packages
g++-aarch64-linux-gnu, qemu-user and mmdebstrap. `--keep DIR` builds there instead.
"""

import os
import shlex
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11
import typer

ROOT = Path(__file__).resolve().parent.parent
TESTS = [
    "test_streams.py",
    "backends/test_cpu_*.py",
    "chains/test_*.py",
    "training/test_site.py",
    "analysis/test_lags.py",
]
# Emulation is some thousand times slower, so only the tests that compare a few samples one by one.
ON_ARM = "test_streams or reference or describes or connected_domain"


class Check(StrEnum):
    address = "address"
    thread = "thread"
    arm = "arm"


def run(*command, cwd=ROOT, **environment):
    subprocess.run([str(word) for word in command], cwd=cwd, env=os.environ | environment, check=True)


def sanitized(check, folder):
    """Builds with setup.py, and returns the environment that loads the sanitizer into Python."""
    library = "libasan.so" if check == "address" else "libtsan.so"
    compiler = folder / "compiler"  # a script, since the last -O and -g count and setup.py gives its own last
    # Watching scopes would move every inlined vector from its register to the stack, and take far longer to compile.
    flags = f"-O1 -g1 -fsanitize={check} -fno-sanitize-address-use-after-scope"
    compiler.write_text(f'#!/bin/sh\nexec g++ "$@" {flags}\n')
    compiler.chmod(0o755)
    build = [sys.executable, "setup.py", "-q", "build_ext", "-b", folder, "-t", folder / "objects"]
    run(*build, CC=str(compiler), CXX=str(compiler), CUDA_HOME="")
    # The sanitizer can only intercept exceptions if the C++ library is there when it starts.
    paths = [subprocess.check_output(["g++", f"-print-file-name={n}"], text=True) for n in (library, "libstdc++.so")]
    return {
        "LD_PRELOAD": " ".join(path.strip() for path in paths),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit
        "TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1 die_after_fork=0",
        "OMP_NUM_THREADS": "1",  # PyTorch's own threads synchronize where no sanitizer can see
    }


def cross_compiled(folder):
    """Builds for Debian's arm64 Python, and returns the environment that makes arm_bridge.py start it."""
    system = folder / "arm64"
    if not system.exists():
        packages = "--include=python3-minimal,python3-numpy,libpython3-dev,libstdc++6"
        run("mmdebstrap", "--variant=extract", "--architectures=arm64", packages, "bookworm", system)
    headers = ["csrc", pybind11.get_include(), system / "usr/include/python3.11"]
    flags = ["-std=c++20", "-O2", "-Wall", "-ffp-contract=off", "-fno-math-errno", "-DLACNF_ISA=baseline"]
    flags += [*(f"-I{path}" for path in headers), f"-idirafter{system}/usr/include", "-shared", "-fPIC", "-pthread"]
    for module in sorted(path.parent for path in ROOT.glob("csrc/cpu/*/bindings.cpp")):
        if not (target := folder / f"_{module.name}.so").exists():
            run("aarch64-linux-gnu-g++", *flags, "-fvisibility=hidden", *module.glob("*.cpp"), "-o", target)
    libraries = ":".join(f"{system}/usr/lib/aarch64-linux-gnu/{name}" for name in ("", "blas", "lapack"))
    command = ["qemu-aarch64", "-L", system, "-E", f"LD_LIBRARY_PATH={libraries}", "-E", f"PYTHONPATH={folder}"]
    command += [system / "usr/bin/python3.11", "-B", ROOT / "tests/arm_bridge.py"]
    return {"LACNF_ARM_PYTHON": shlex.join(map(str, command)), "PYTHONPATH": str(ROOT / "tests")}


def main(check: Check, context: typer.Context, keep: Path | None = None):
    with TemporaryDirectory() as temporary:
        folder = (keep or Path(temporary)).resolve()
        # `python -m` looks in the working directory first, so this copy of the package hides the installed one.
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "lacnf_fast", folder / "lacnf_fast", ignore=ignored, dirs_exist_ok=True)
        python, options = [sys.executable], ["-q", "--capture=sys", "-p", "no:cacheprovider"]
        if check == "arm":
            environment = cross_compiled(folder)
            options += ["-p", "arm_bridge", "-k", ON_ARM]
        else:
            environment = sanitized(check, folder)
            # Older sanitizers need fixed addresses. `env` keeps the preloaded library out of setarch itself.
            python = ["setarch", "-R", "env", f"LD_PRELOAD={environment.pop('LD_PRELOAD')}", *python]
        paths = {word: Path(word).resolve() for word in context.args if Path(word.split("::")[0]).exists()}
        options += [word for word in context.args if word not in paths]
        tests = paths.values() or sorted(path for pattern in TESTS for path in (ROOT / "tests").glob(pattern))
        try:
            run(*python, "-m", "pytest", *options, *tests, cwd=folder, **environment)
        except subprocess.CalledProcessError as error:
            raise typer.Exit(error.returncode) from None


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command(help=__doc__, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(main)
    app()
