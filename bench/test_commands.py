"""Whole commands, started afresh. Importing PyTorch with no garbage collection is the floor of those that need it."""

import subprocess
import sys
from itertools import count

import pytest
from cases import L16

from lacnf_fast import FastSampler

LACNF, LATTICE = "-m lacnf_fast", "-L 16 --lam 4.99"
COMMANDS = {
    "import torch": "-c __import__('torch')",
    "the same with no garbage collection": "-c (gc:=__import__('gc')).disable();__import__('torch');gc.freeze()",
    "import lacnf_fast": "-c __import__('lacnf_fast')",
    "lacnf --help": f"{LACNF} --help",
    "lacnf info": f"{LACNF} info",
    "lacnf sample, 10⁵ steps": f"{LACNF} sample {LATTICE} -n 100000 --seed 1",
    "the same by the cluster method": f"{LACNF} sample {LATTICE} -n 100000 --seed 1 --method cluster",
    "the same with --out": f"{LACNF} sample {LATTICE} -n 100000 --seed 1 --out run{{}}",
    "the same with open boundaries, tuning a model": f"{LACNF} sample {LATTICE} -n 100000 --seed 1 --boundary open",
    "lacnf analyze, 10⁵ steps": f"{LACNF} analyze stored",
    "lacnf train, 50 steps": f"{LACNF} train {LATTICE} --steps 50 --seed 1 --out model{{}}.safetensors",
    "lacnf profile": f"{LACNF} profile {LATTICE}",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_command(timed, name, tmp_path, monkeypatch):
    if "analyze" in name:
        FastSampler(L16, seed=1).run(100_000, out=tmp_path / "stored")
    numbers = count()

    def run():
        arguments = COMMANDS[name].format(number := next(numbers)).split()
        monkeypatch.setenv("LACNF_CACHE", str(tmp_path / f"cache{number}"))
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    timed(run, "commands", name, "wall time", rounds=1 if name.startswith(("lacnf train", "lacnf profile")) else 2)
