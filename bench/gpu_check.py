"""Builds, tests and times the GPU back ends on this machine, in under 8 minutes and with no network.

    python bench/gpu_check.py [--out gpu_check.json] [--rehearse]

It needs Python 3.12 or later with PyTorch, Triton, NumPy, safetensors, psutil, filelock, rich, pybind11, pytest,
pytest-xdist and hypothesis, a CUDA toolkit, and about 16 cores for the compilers. It installs nothing but the package,
into a temporary folder, and skips the tests that need more. The exit status is 1 if a stage failed or ran out of time.
`--rehearse` goes through the same stages with no GPU, on tiny cases.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
SOURCES = ("setup.py", "pyproject.toml", "README.md", "LICENSE", "lacnf_fast", "kernels", "csrc")
TESTS = ("tests/backends/test_on_gpu.py", "tests/test_features_on_gpu.py")
SECONDS = 465
TIMINGS = ("machine", "slice", "site", "eager", "compiled", "hmc")  # of gpu_timings.py, most wanted first


class Check:
    def __init__(self, folder: Path, seconds: float, rehearse: bool) -> None:
        self.folder, self.deadline, self.rehearse = folder, time.monotonic() + seconds, rehearse
        self.stages: dict[str, dict[str, Any]] = {}
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(folder / name) for name in ("site", "tests")),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            **({"LACNF_REHEARSE": "1"} if rehearse else {}),
        }

    def run(self, name: str, *command: str | Path, share: float = 1, **variables: str) -> bool:
        """One stage, in up to `share` of the time that is left."""
        began = time.monotonic()
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=max(0, share * (self.deadline - began)))[0]
                status = "failed" if process.returncode else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output, status = process.communicate()[0], "out of time"
        self.stages[name] = {"status": status, "seconds": round(time.monotonic() - began, 1), "output": output[-6000:]}
        print(f"{name}: {status}", *([output[-6000:]] if status != "passed" else []), sep="\n", flush=True)
        return status == "passed"

    def install(self) -> bool:
        """From a copy, so that the build leaves nothing in the repository and takes nothing built from it."""
        ignore = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(REPOSITORY / "tests", self.folder / "tests", ignore=ignore)
        shutil.copy(REPOSITORY / "conftest.py", self.folder)
        (source := self.folder / "source").mkdir()
        for path in (REPOSITORY / name for name in SOURCES):
            shutil.copytree(path, source / path.name, ignore=ignore) if path.is_dir() else shutil.copy(path, source)
        offline = ("--no-deps", "--no-build-isolation", "--ignore-requires-python", "--no-index")
        return self.run("install", sys.executable, "-m", "pip", "install", *offline, "--target", "site", source)

    def verify(self) -> None:
        """Side by side, since nothing here is timed. The compilers' caches fill meanwhile."""
        pytest = (sys.executable, "-m", "pytest", "-q", "--tb=short", "--import-mode=importlib")
        tests = (*pytest, "-n", str(max(1, (os.cpu_count() or 1) - 3)), "--dist=worksteal", *TESTS)
        stage = partial(self.run, share=0.7, OMP_NUM_THREADS="1")
        with ThreadPoolExecutor(1 if self.rehearse else 4) as pool:
            stages = [pool.submit(stage, "tests", *tests)]
            if self.rehearse:  # the GPU code itself, as far as these versions of Python and Triton run it on a CPU
                (self.folder / "csrc").symlink_to("source/csrc")
                on_host = (f"tests/backends/test_{name}.py" for name in ("cuda", "triton"))
                stages.append(pool.submit(stage, "tests on the host", *pytest, *on_host))
            else:
                stages += [pool.submit(stage, f"warm-up of {name}", *self.timing(name)) for name in ("compiled", "hmc")]
            if sanitizer := shutil.which("compute-sanitizer"):
                command = (sanitizer, "--tool=memcheck", "--error-exitcode=1", *self.timing("small"))
                separate = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # or an overrun would land in the allocator's pool
                stages.append(pool.submit(stage, "compute-sanitizer", *command, **separate))
            else:
                self.stages["compute-sanitizer"] = {"status": "skipped", "output": "it is not on the PATH"}
                stages.append(pool.submit(stage, "small cases", *self.timing("small")))
            for started in stages:
                started.result()

    def timing(self, name: str) -> tuple[str | Path, ...]:
        return sys.executable, REPOSITORY / "bench" / "gpu_timings.py", name, self.folder / f"{name}.json"

    def measure(self) -> dict[str, Any]:
        """One process at a time, so that each has the GPU to itself and a failure costs only its own figures."""
        passed = [name for name in TIMINGS if self.run(f"timing of {name}", *self.timing(name))]
        return {name: json.loads((self.folder / f"{name}.json").read_text()) for name in passed}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time limit")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if not arguments.out.resolve().parent.is_dir() or arguments.out.is_dir():
        parser.error(f"cannot write the file {arguments.out}")

    with tempfile.TemporaryDirectory(prefix="lacnf-gpu-check-") as folder:
        check, timings = Check(Path(folder), arguments.seconds, arguments.rehearse), {}
        find = "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'PyTorch sees no GPU')"
        if (arguments.rehearse or check.run("GPU", sys.executable, "-c", find)) and check.install():
            check.verify()
            timings = check.measure()
    passed = all(stage["status"] in ("passed", "skipped") for stage in check.stages.values())
    report = {"passed": passed, "rehearsal": arguments.rehearse, "timings": timings, "stages": check.stages}
    arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(timings, indent=1), f"{'Passed' if passed else 'FAILED'}; see {arguments.out}", sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
