"""Markov chains, in steps per second. bench/race.py has the independent samples that those steps are worth."""

import os
from itertools import count

import pytest
from cases import L16, LATTICES

from lacnf_fast import FastSampler, native
from lacnf_fast.chains.classical import METHODS
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.chains.runner import run_chain
from lacnf_fast.streams import Streams

THREADS = native.thread_count(None)
SITES = {"site": 2**23, "slice": 2**17, "cluster": 2**22, "hmc": 2**19, "metropolis": 2**19}  # for about 0.1 s


def applies(method, lattice):
    """HMC and Metropolis need minutes to thermalize at L = 200, where a slice flow accepts nothing."""
    if method == "slice" and lattice.ndim != 2:
        return False
    return method in ("site", "cluster") or lattice.sites <= 64**2


@pytest.mark.parametrize(
    ("method", "name"), [(method, name) for method in SITES for name in LATTICES if applies(method, LATTICES[name])]
)
def test_steps(timed, sampler, method, name):
    lattice = LATTICES[name].standard
    if method in METHODS:
        chain = METHODS[method](lattice, Streams(1, lattice), THREADS)
    else:
        chain = FlowChain(sampler(LATTICES[name], method).backend, Streams(1, lattice), THREADS)
    chain.start()
    steps = max(2, SITES[method] // (lattice.sites * chain.chains))
    timed(lambda: run_chain(chain, steps), "steps", method, name, steps * chain.chains, "steps/s")


@pytest.mark.parametrize("n", [100, 100_000])
@pytest.mark.parametrize("method", ["auto", "flow", "cluster", "hmc", "metropolis"])
def test_whole_run(timed, method, n):
    """From nothing to the finished chain: choosing a model, tuning and thermalizing included."""
    timed(lambda: FastSampler(L16, seed=1).run(n, method), "runs", method, f"n = {n:,}")


@pytest.mark.parametrize("option", ["plain", "keep_fields", "measure", "out", "out and keep_fields"])
@pytest.mark.parametrize("method", ["flow", "cluster"])
def test_run_options(timed, sampler, method, option, tmp_path):
    n, source, names = 100_000, sampler(L16, "site"), count()

    def run():
        out = tmp_path / str(next(names)) if "out" in option else None
        measure = (lambda phi: phi[:, 0, 0]) if option == "measure" else None
        source.run(n, method, out, "keep_fields" in option, measure)

    timed(run, "run-options", option, method, n, "steps/s", rounds=2, baseline=option == "plain")


@pytest.mark.parametrize("option", ["out", "out and keep_fields"])
@pytest.mark.parametrize("method", ["flow", "cluster"])
def test_plain_writes_alone(timed, sampler, method, option, tmp_path):
    """A stored run with no chain: its columns, each written in one piece and flushed."""
    n, names = 100_000, count()
    record = sampler(L16, "site").run(n, method, keep_fields="keep_fields" in option).replicas[0].record

    def write():
        for column in record.values():
            with (tmp_path / str(next(names))).open("wb") as file:
                file.write(column.data)
                file.flush()
                os.fsync(file.fileno())

    timed(write, "run-options", f"plain writes alone, for {option}", method, n, "steps/s", rounds=2)
