"""Analysis and storage, at a usual size and at ten times that."""

from functools import cache
from itertools import count

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import L16
from oracles import DATA

from lacnf_fast import FastSampler, Run, load_run, pretrained
from lacnf_fast.flows.load import as_flow
from lacnf_fast.storage.models import load_model, save_model

SIZES = pytest.mark.parametrize("size", [1, 10])
COLUMNS = {1: "usual", 10: "ten times"}
OF_SUMS = {
    "observables and checks": Run.as_dict,
    "correlator": Run.correlator,
    "effective_mass": Run.effective_mass,
    "autocorrelation": lambda run: run.autocorrelation("chi2"),
    "reweight": lambda run: run.reweight(lam=5.0),
    "limit: one read of the record": lambda run: [column.max() for column in run.replicas[0].record.values()],
}
OF_FIELDS = {
    "green": Run.green,
    "momentum_correlators": Run.momentum_correlators,
    "limit: np.fft.rfft2 and back": lambda run: [
        np.fft.irfft2(np.fft.rfft2(block["fields"].astype(float))).max() for block in run.replicas[0].blocks(512)
    ],
    "measure": lambda run: run.measure(lambda phi: phi[:, 0, 0] ** 2),
    "from_fields": lambda run: Run.from_fields(L16, run.fields[0]),
}


@cache
def finished(n, keep_fields=False):
    return FastSampler(L16, "site", "cpu", seed=1).run(n, keep_fields=keep_fields)


def afresh(run):
    """A run keeps what it has computed, and this copy has nothing yet."""
    return Run(run.lattice, run.replicas)


@SIZES
@pytest.mark.parametrize("name", OF_SUMS)
def test_from_sums(timed, name, size):
    run = finished(100_000 * size)
    timed(lambda: OF_SUMS[name](afresh(run)), "analysis", f"{name}, 10⁵ steps", COLUMNS[size])


@SIZES
@pytest.mark.parametrize("name", OF_FIELDS)
def test_from_fields(timed, name, size):
    run = finished(10_000 * size, keep_fields=True)
    timed(lambda: OF_FIELDS[name](afresh(run)), "analysis", f"{name}, 10⁴ fields", COLUMNS[size])


@SIZES
def test_load_and_analyze(timed, sampler, size, tmp_path):
    sampler(L16, "site").run(100_000 * size, out=tmp_path / "run")
    timed(
        lambda: load_run(tmp_path / "run").as_dict(), "analysis", "load_run and observables, 10⁵ steps", COLUMNS[size]
    )


@SIZES
def test_plot(timed, size):
    run = finished(100_000 * size)
    timed(
        lambda: [plt.close(each) for each in afresh(run).plot().values()], "analysis", "plot, 10⁵ steps", COLUMNS[size]
    )


@pytest.mark.parametrize("name", ["site", "slice"])
def test_model_files(timed, name):
    timed(lambda: load_model(pretrained.path(name)), "models", name, "load")


@pytest.mark.parametrize("name", ["site", "slice"])
def test_saving_models(timed, name, tmp_path):
    flow, names = load_model(pretrained.path(name)), count()
    timed(lambda: save_model(flow, tmp_path / f"{next(names)}.safetensors"), "models", name, "save")


@pytest.mark.parametrize("name", ["site", "slice"])
def test_first_sample(timed, name):
    timed(lambda: FastSampler(L16, name, "cpu").sample(1), "models", name, "from its name to a first sample")


def test_authors_checkpoint(timed):
    path = DATA / "author" / "slice_depth6_width24.pth"
    timed(lambda: as_flow(path), "models", "the author's .pth, width 24", "load")
