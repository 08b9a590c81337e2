"""A run's figures. Series differ in marker, line style and lightness, so that all of them read in grey."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib.pyplot"]

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from lacnf_fast.analysis import histograms, observables
from lacnf_fast.analysis.acceptance import Weights
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.errors import InputError, LacnfError, one_of
from lacnf_fast.run import Run

SIZE = (6.0, 3.9)
DARK, MIDDLE, LIGHT = "#08306b", "#d95f02", "#b8cbe0"
MARKS: list[dict[str, Any]] = [
    {"color": DARK, "marker": "o", "linestyle": "-"},
    {"color": MIDDLE, "marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    {"color": "#1b7837", "marker": "^", "linestyle": "-."},
    {"color": "0.45", "marker": "x", "linestyle": ":"},
]
DOTS = MARKS[0] | {"linestyle": "none"}
BINS, MOST_POINTS, FIRST_STEPS, MOST_SITES_SHOWN = 41, 128, 300, 512

type Drawing = Callable[[FigureBase], None]


def history(run: Run) -> Drawing:
    """M at the first steps of one chain, and φ² over the whole run in up to 50 blocks. Neither should drift."""
    first = observables.series(run.lattice, "m", next(run.replicas[0].blocks(FIRST_STEPS)))[:, 0]
    size = -(-run.series.steps // 50)
    means, counts = histograms.block_means(run.series, "phi2", size)
    found = run.observables["phi2"] if run.sound else None

    def draw(figure: FigureBase) -> None:
        top, bottom = tidy(figure.add_subplot(211)), tidy(figure.add_subplot(212))
        top.plot(first, color=DARK, linewidth=0.8)
        top.set(xlabel="step", ylabel="$M$")
        # The run's error scaled to a block, which cannot exceed that of one step of every chain.
        errors = found and found.error * np.sqrt(run.n / np.maximum(counts, 2 * found.tau_int * run.chains))
        points(bottom, size * np.arange(len(means)) + (size - 1) / 2, means, errors)
        if found:
            _band(bottom, found, f"mean, {found}")
            bottom.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.95), borderpad=0)
        bottom.set(xlabel="step", ylabel=r"$\phi^2$, block mean")

    return draw


def histogram(run: Run) -> Drawing:
    """The distribution of M = Σφ/N, which is even."""
    reach = max(np.abs(values).max() for values in histograms.finite(run.series, "m")) or 1
    edges, (share, error) = np.linspace(-reach, reach, BINS + 1), histograms.shares(run.series, "m", reach, BINS)
    width = edges[1] - edges[0]

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot())
        axes.stairs(share / width, edges, fill=True, color=LIGHT)
        points(axes, edges[:-1] + width / 2, share / width, error / width)
        axes.set(xlabel=r"$M = \Sigma\phi\,/\,N$", ylabel="probability density", ylim=(0, None))

    return draw


def correlator(run: Run) -> Drawing:
    """At zero momentum. Values that noise has made negative are left out."""
    found = run.correlator()[:MOST_POINTS]
    times = np.flatnonzero(found.value > 0)

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot(), whole_x=True)
        points(axes, times, found.value[times], found.error[times])
        axes.set(xlabel="$t$", ylabel=r"$\tilde{G}(p = 0,\ t)$", yscale="log")

    return draw


def effective_mass(run: Run) -> Drawing:
    """Wherever noise leaves it defined, with the pole mass, its mean from t = 2 to T − 2."""
    found, pole = run.effective_mass()[:MOST_POINTS], run.observables.get("pole_mass_L")
    times, last = np.flatnonzero(np.isfinite(found.value)), run.lattice.shape[-1]
    if not len(times):
        raise InputError("noise leaves the effective mass undefined at every t; take more steps")

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot(), whole_x=True)
        points(axes, times, found.value[times], found.error[times])
        if pole and np.isfinite(pole.value):
            _band(axes, Estimate(pole.value / last, pole.error / last), f"$m_p L$ = {pole}")
            axes.legend(frameon=False)
        axes.set(xlabel="$t$", ylabel="$m_p(t)$")

    return draw


def autocorrelation(run: Run) -> Drawing:
    """Normalized, with Bartlett's errors. ρ_acc is the chance of that many rejections in a row."""
    lags = max(len(run.autocorrelation(name)) for name in ("chi2", "energy")) - 1
    names = {"chi2": r"$\chi_2$", "energy": "$E$", "phi2": r"$\phi^2$"}
    curves = {label: run.autocorrelation(name, max(lags, 1)) for name, label in names.items()}
    rejections, stride = run.rho_acc(), 1 + lags // 40

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot(), whole_x=True)
        axes.axhline(0, color="0.6", linewidth=0.8)
        for (label, rho), marks in zip(curves.items(), MARKS, strict=False):
            errors = bartlett_errors(rho, run.n)
            points(axes, np.arange(len(rho))[::stride], rho[::stride], errors[::stride], marks | {"label": label})
        if rejections is not None:
            shown = rejections[: lags + 1 : stride]
            points(axes, stride * np.arange(len(shown)), shown, None, MARKS[3] | {"label": r"$\rho_\mathrm{acc}$"})
        axes.legend(frameon=False, handlelength=3.5)
        axes.set(xlabel=r"lag $\tau$, in steps", ylabel=r"$\rho(\tau)$")

    return draw


def weights(run: Run) -> Drawing:
    """Of the proposals, and of cluster samples, which lie far to the right if the model misses a region."""
    if "log_w" not in run.series:
        raise InputError("only a flow has weights")
    proposals = Weights.of(run.replicas, itemgetter("log_w"))
    if not proposals.ess:
        raise InputError("no proposal was finite")
    probe = np.concatenate([[], *(r.probe["log_w"].ravel() for r in run.replicas if r.probe)])
    probe = probe[np.isfinite(probe)]
    # A poor model's lightest proposals would take up the whole axis, and they matter to nothing.
    early = np.concatenate(list(islice(histograms.finite(run.series, "log_w"), 16)))
    low = min(np.quantile(values, 0.001) for values in (early, probe) if len(values)) - 1e-6
    high = probe.max(initial=proposals.log_max) + 1e-6
    samples = {
        "proposals": (histograms.finite(run.series, "log_w"), proposals.n - proposals.vanishing),
        "cluster samples": ([probe], len(probe)),
    }
    found = {
        label: (sum((np.histogram(values, BINS, (low, high))[0] for values in pieces), np.zeros(BINS)), n)
        for label, (pieces, n) in samples.items()
        if n
    }
    width = (high - low) / BINS

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot())
        for (label, (counts, n)), marks in zip(found.items(), MARKS, strict=False):
            centres, counts = low + width * (np.flatnonzero(counts) + 0.5) - proposals.log_mean, counts[counts > 0]
            marks = marks | {"label": label, "linestyle": "none"}
            points(axes, centres, counts / (n * width), np.sqrt(counts) / (n * width), marks)
        axes.legend(frameon=False)
        axes.set(xlabel=r"$\log\,(w\,/\,\bar{w})$", ylabel="probability density", yscale="log")

    return draw


def configurations(run: Run) -> Drawing:
    """Six fields, spread over the first chain. Beyond two dimensions, the plane of the first two axes."""
    if (fields := run.replicas[0].record.get("fields")) is None:
        raise InputError("the fields were not kept; pass --keep-fields, or keep_fields=True")
    steps, ndim = np.unique(np.linspace(0, len(fields) - 1, 6).astype(int)), run.lattice.ndim
    corner = (*[slice(MOST_SITES_SHOWN)] * 2, 0, 0)[:ndim]
    planes = np.array([fields[step, 0][corner] for step in steps], float)
    reach = np.abs(planes).max() or 1

    def draw(figure: FigureBase) -> None:
        panels = figure.subplots(1 + (len(steps) > 3), min(len(steps), 3), sharex=True, sharey=True, squeeze=False)
        for axes, step, plane in zip(panels.flat, steps, planes, strict=False):
            if ndim == 1:
                axes.plot(plane, color=DARK, linewidth=0.8)
                axes.set(xlabel="$t$", ylabel=r"$\phi$")
            else:
                aspect = "equal" if max(plane.shape) <= 2 * min(plane.shape) else "auto"
                image = axes.imshow(plane, "cividis", vmin=-reach, vmax=reach, origin="lower", aspect=aspect)
                image.set_interpolation("none")
                axes.set(xlabel="$x$", ylabel="$t$")
                axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.set_title(f"step {step:,}", fontsize="medium")
            axes.label_outer()
        for axes in panels.flat[len(steps) :]:
            axes.set_visible(False)
        if ndim > 1:
            figure.colorbar(image, ax=panels, label=r"$\phi$")

    return draw


# Each does its sums first, and raises if the run cannot have that figure, so that no half-drawn one is left behind.
FIGURES: dict[str, Callable[[Run], Drawing]] = {
    figure.__name__: figure
    for figure in (history, histogram, correlator, effective_mass, autocorrelation, weights, configurations)
}


def plot(run: Run, name: str | None = None, figure: FigureBase | None = None) -> Any:
    """The figure `name`, one of `FIGURES`; or, with no name, a dict of all those that this run can have.

    It is drawn on `figure`, which may be a subfigure, or else on a new one of pyplot's.
    """
    if name is not None:
        draw = FIGURES[one_of("the figure's name", name, FIGURES)](run)
        draw(figure := figure or plt.figure(figsize=SIZE, layout="constrained"))
        return figure
    if figure is not None:
        raise InputError("give the name of the plot to draw on that figure")
    found: dict[str, Figure] = {}
    for each in FIGURES:
        with suppress(LacnfError):
            found[each] = plot(run, each)
    return found


def bartlett_errors(rho: np.ndarray, n: int) -> np.ndarray:
    """Of a normalized autocorrelation, from lag 0, measured on n steps."""
    return np.sqrt(np.append(0, 2 * np.cumsum(rho[:-1] ** 2) - 1).clip(0) / n)


def tidy(axes: Axes, whole_x: bool = False) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    if whole_x:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 5, 10]))
    return axes


def points(axes: Axes, x: Any, y: Any, errors: Any, marks: dict[str, Any] = DOTS) -> None:
    axes.errorbar(x, y, errors, markersize=3.5, linewidth=1, capsize=2, **marks)


def _band(axes: Axes, found: Estimate, label: str) -> None:
    axes.axhspan(found.value - found.error, found.value + found.error, color=LIGHT, linewidth=0)
    axes.axhline(found.value, color=MIDDLE, linestyle="--", linewidth=1, label=label)
