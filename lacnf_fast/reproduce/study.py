"""The models and the chains behind the paper's results."""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lacnf_fast import distributed, native
from lacnf_fast.backends.choose import checked_device
from lacnf_fast.errors import InputError, whole_number
from lacnf_fast.flows.layers import checked_size
from lacnf_fast.lattice import Lattice
from lacnf_fast.run import Run
from lacnf_fast.sampler import FastSampler
from lacnf_fast.storage.files import write_atomically
from lacnf_fast.streams import checked_seed
from lacnf_fast.training import lattice_range, train
from lacnf_fast.training.couplings import PAPER_POOL

PAPER: dict[str, Any] = json.loads(Path(__file__).with_name("paper.json").read_text())
NAMES = {"model1": "Model 1", "model2": "Model 2", "model3": "Model 3", "site": "site flow"}
PAPER_STEPS = 100_000
NARROW_STEPS = {"model1": 50_000, "model2": 50_000, "model3": 5000, "site": PAPER_STEPS}
TRAINING_COUPLINGS = (4.8, 5.4)

type Runs = dict[str, dict[int, Run]]  # model → L → its chain


@dataclass(frozen=True)
class Study:
    """By default, the shipped narrow models. If `full`, the paper's own, whose `width` and `train_steps` can be cut."""

    full: bool = False
    sizes: tuple[int, ...] = tuple(PAPER["L"])
    steps: int | None = None
    width: int | None = None
    train_steps: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.sizes or not set(self.sizes) <= set(PAPER["L"]):
            raise InputError(f"the paper's sizes are {', '.join(map(str, PAPER['L']))}; got {list(self.sizes)}")
        if not self.full and (self.width, self.train_steps) != (None, None):
            raise InputError("--width and --train-steps shape the training, so they need --full")
        if self.width is not None:
            checked_size(1, self.width)
        if self.train_steps is not None:
            whole_number("--train-steps", self.train_steps)
        checked_seed(self.seed)

    def length(self, model: str) -> int:
        return self.steps or (PAPER_STEPS if self.full else NARROW_STEPS[model])


def measure(study: Study, out: Path, resume: bool, device: str | None, threads: int | None) -> Runs:
    """Keeps every model and chain under `out`, so that `resume` redoes nothing."""
    if distributed.size() > 1:
        raise InputError("reproduce runs as one process, not under torchrun")
    checked_device(device)
    native.thread_count(threads)
    _claim(study, out, resume)
    models: dict[str, Any] = {name: name for name in NAMES} | {"site": None}
    if study.full:
        models |= _train(study, out / "models", device, threads)
    runs: Runs = {name: {} for name in NAMES}
    for name, model in models.items():
        for size in sorted(set(study.sizes)):
            print(f"{NAMES[name]}: {study.length(name)} steps at L = {size}", file=sys.stderr)
            lattice, symmetrize = Lattice(size, PAPER["lam"][PAPER["L"].index(size)]), study.full and name != "site"
            # A seed of its own for each model, since all would otherwise share their noise.
            seed = len(NAMES) * study.seed + list(NAMES).index(name)
            sampler = FastSampler(lattice, model, device=device, symmetrize=symmetrize, threads=threads, seed=seed)
            runs[name][size] = sampler.run(study.length(name), "flow", out / "runs" / f"{name}-L{size}", resume=True)
    return runs


def _claim(study: Study, out: Path, resume: bool) -> None:
    """Longer chains and other sizes may be added to a study. What decides its models may not change."""
    record = out / "study.json"
    settings = json.dumps({name: value for name, value in asdict(study).items() if name not in ("sizes", "steps")})
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a directory")
    if not out.exists() or not any(out.iterdir()):
        write_atomically(record, settings.encode())
    elif not record.is_file():
        raise InputError(f"{out} is not empty; choose another --out")
    elif not resume:
        raise InputError(f"{out} holds a study already; continue it with --resume, or choose another --out")
    elif (found := record.read_text(errors="replace").strip()) != settings:
        raise InputError(f"{record} describes another study: {found[:200]}")


def _train(study: Study, folder: Path, device: str | None, threads: int | None) -> dict[str, Path]:
    fresh: dict[str, Any] = {"config": {"width": study.width} if study.width else {}}
    paths = {name: folder / f"{name}.safetensors" for name in ("model1", "model2", "model3")}
    jobs: dict[str, tuple[int, int, dict[str, Any]]] = {
        "model1": (16, 9000, fresh | {"flow": "slice"}),
        "model2": (20, 4000, {"model": paths["model1"], "lr": 1e-5}),
        "model3": (16, 4000, fresh | {"flow": "checkerboard"}),
    }
    for name, (size, steps, options) in jobs.items():
        print(f"{NAMES[name]}: training at L = {size}", file=sys.stderr)
        low, high = (Lattice(size, lam) for lam in TRAINING_COUPLINGS)
        train(
            lattice_range(low, high, PAPER_POOL, even=True),
            recipe="paper",
            steps=study.train_steps or steps,
            seed=study.seed,
            threads=threads,
            device=device,
            out=paths[name],
            resume=True,
            progress=True,
            **options,
        )
    return paths
