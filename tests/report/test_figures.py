import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pytest
from toys import FREE, GaussianFlow, run_of

from lacnf_fast import FastSampler, InputError, Lattice, Run, UnsoundChainError
from lacnf_fast.report.figures import FIGURES


def cluster(lattice, n=2048, seed=1):
    return FastSampler(lattice, seed=seed, threads=1).run(n, "cluster", keep_fields=True)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def run():
    return FastSampler(FREE, GaussianFlow(m2=0.7), seed=1, threads=1).run(8000, "flow", keep_fields=True)


def points(figure, panel=0, series=0):
    """x, y and the error bars' half lengths."""
    line, _, (bars,) = figure.axes[panel].containers[series].lines
    return *np.array(line.get_data(), float), np.array([high[1] - low[1] for low, high in bars.get_segments()]) / 2


def test_a_flow_run_has_every_figure_with_labelled_axes(run):
    figures = run.plot()
    assert list(figures) == list(FIGURES)
    for figure in figures.values():
        assert any(axes.get_xlabel() and axes.get_ylabel() for axes in figure.axes)


def test_the_figures_show_the_runs_estimates(run):
    for name, found in (("correlator", run.correlator()), ("effective_mass", run.effective_mass())):
        times, values, errors = points(run.plot(name))
        assert len(times) >= 5
        np.testing.assert_allclose([values, errors], [found.value[times.astype(int)], found.error[times.astype(int)]])
    lags, rho, _ = points(run.plot("autocorrelation"))
    np.testing.assert_allclose(rho, run.autocorrelation("chi2", 100)[lags.astype(int)], atol=1e-12)
    assert points(run.plot("history"), panel=1)[1].mean() == pytest.approx(run.observables["phi2"].value)
    proposals, samples = (points(run.plot("weights"), series=series) for series in (0, 1))
    assert np.average(samples[0], weights=samples[1]) > np.average(proposals[0], weights=proposals[1])


@pytest.mark.parametrize(("stretch", "fits"), [(1, True), (1.2, False)])
def test_the_histogram_is_the_free_fields_gaussian_within_its_error_bars(run, stretch, fits):
    m, density, errors = (values[10:-10] for values in points(run.plot("histogram")))
    variance = stretch**2 * 0.5 / FREE.m2 / FREE.sites
    pulls = (density - np.exp(-(m**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)) / errors
    assert (0.3 < np.mean(pulls**2) < 2.5) == fits  # chi^2 per point, for 21 points


@pytest.mark.parametrize(
    ("lattice", "missing"),
    [
        (Lattice((6,), lam=2), set()),
        (Lattice((12, 2), lam=4, boundary="open"), {"effective_mass"}),
        (Lattice((2, 3, 2, 2), lam=1, m2=-1), set()),
    ],
    ids=str,
)
def test_other_geometries_have_the_figures_that_they_define(lattice, missing):
    assert set(FIGURES) - set(cluster(lattice).plot()) == {"weights", *missing}


def test_replicas_of_unequal_length_are_drawn_whole():
    run = Run.combine([cluster(FREE, 2048), cluster(FREE, 1024, seed=2)])
    m, density, _ = points(run.plot("histogram"))
    assert density.sum() * (m[1] - m[0]) == pytest.approx(1)
    assert np.isfinite(points(run.plot("history"), panel=1)).all()
    series, width = run.series["m"][np.isfinite(run.series["m"])], m[1] - m[0]
    edges = np.linspace(-1, 1, len(m) + 1) * np.abs(series).max()
    np.testing.assert_allclose(density * width * run.n, np.histogram(series, edges)[0])


@pytest.mark.parametrize("name", ["history", "histogram", "weights"])
def test_a_figure_never_holds_a_whole_series(name):
    def peak(n):
        run = run_of(np.ones(n), np.linspace(0, 1, n))
        tracemalloc.start()
        FIGURES[name](run)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(800_000)[0] < peak(200_000)[0] + 2**20  # one series grows by 4.8 MB


@pytest.mark.parametrize("n", [1, 100])
def test_a_stuck_chain_can_be_looked_at_but_gives_no_estimates(n):
    stuck = Run.from_fields(FREE, np.zeros((n, *FREE.shape)))
    assert list(stuck.plot()) == ["history", "histogram", "autocorrelation", "configurations"]
    with pytest.raises(UnsoundChainError):
        stuck.plot("correlator")
    assert len(plt.get_fignums()) == 4


def test_a_figure_can_be_a_panel_of_the_users_own(run):
    left, _ = plt.figure().subfigures(1, 2)
    assert run.plot("correlator", left) is left
    assert len(left.axes) == len(plt.get_fignums()) == 1
    with pytest.raises(InputError, match="history, histogram"):
        run.plot("trace")
