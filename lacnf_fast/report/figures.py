"""A run's figures. Series differ in marker, line style and lightness, so that all of them read in grey."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib.pyplot"]

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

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
BINS, BATCHES, MOST_POINTS, FIRST_STEPS, MOST_SITES_SHOWN = 41, 32, 128, 300, 512

type Drawing = Callable[[FigureBase], None]


def history(run: Run) -> Drawing:
    """M at the first steps of one chain, and φ² over the whole run in up to 50 blocks. Neither should drift."""
    first, phi2 = run.series["m"][0, :FIRST_STEPS], run.series["phi2"]
    size = -(-phi2.shape[1] // 50)
    starts = np.arange(0, phi2.shape[1], size)
    blocks = np.split(phi2, starts[1:], axis=1)
    means, counts = [np.nanmean(block) for block in blocks], np.array([np.isfinite(block).sum() for block in blocks])
    found = run.observables["phi2"] if run.sound else None

    def draw(figure: FigureBase) -> None:
        top, bottom = tidy(figure.add_subplot(211)), tidy(figure.add_subplot(212))
        top.plot(first, color=DARK, linewidth=0.8)
        top.set(xlabel="step", ylabel="$M$")
        # The run's error scaled to a block, which cannot exceed that of one step of every chain.
        errors = found and np.minimum(found.error * np.sqrt(run.n / counts), np.nanstd(phi2) / np.sqrt(run.chains))
        points(bottom, starts + (size - 1) / 2, means, errors, MARKS[0] | {"linestyle": "none"})
        if found:
            _band(bottom, found, f"mean, {found}")
            bottom.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.95), borderpad=0)
        bottom.set(xlabel="step", ylabel=r"$\phi^2$, block mean")

    return draw


def histogram(run: Run) -> Drawing:
    """The distribution of M = Σφ/N, which is even."""
    m = run.series["m"]
    edges = np.linspace(-1, 1, BINS + 1) * (np.nanmax(np.abs(m)) or 1)
    # Batches are whole chains where there are enough, and else long pieces of them, so they are nearly independent.
    pieces = [piece for chain in m for piece in np.array_split(chain[np.isfinite(chain)], -(-BATCHES // len(m)))]
    counts = np.array([np.histogram(piece, edges)[0] for piece in pieces if len(piece)])
    share = counts.sum(0) / run.n
    scatter = np.square(counts - counts.sum(1, keepdims=True) * share).sum(0) * len(counts) / max(len(counts) - 1, 1)
    width = edges[1] - edges[0]

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot())
        axes.stairs(share / width, edges, fill=True, color=LIGHT)
        errors = np.sqrt(scatter) / run.n / width
        points(axes, edges[:-1] + width / 2, share / width, errors, MARKS[0] | {"linestyle": "none"})
        axes.set(xlabel=r"$M = \Sigma\phi\,/\,N$", ylabel="probability density", ylim=(0, None))

    return draw


def correlator(run: Run) -> Drawing:
    """At zero momentum. Values that noise has made negative are left out."""
    found = run.correlator()[:MOST_POINTS]
    times = np.flatnonzero(found.value > 0)

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot(), whole_x=True)
        points(axes, times, found.value[times], found.error[times], MARKS[0] | {"linestyle": "none"})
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
        points(axes, times, found.value[times], found.error[times], MARKS[0] | {"linestyle": "none"})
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
    samples = {
        "proposals": run.series["log_w"].ravel(),
        "cluster samples": np.concatenate([[], *(r.probe["log_w"].ravel() for r in run.replicas if r.probe)]),
    }
    samples = {label: finite for label, values in samples.items() if len(finite := values[np.isfinite(values)])}
    if "proposals" not in samples:
        raise InputError("no proposal was finite")
    log_mean = np.logaddexp.reduce(samples["proposals"]) - np.log(run.n)
    # A poor model's lightest proposals would take up the whole axis, and they matter to nothing.
    ends = [np.quantile(values, (0.001, 1)) - log_mean for values in samples.values()]
    edges = np.linspace(np.min(ends) - 1e-6, np.max(ends) + 1e-6, BINS + 1)
    width = edges[1] - edges[0]

    def draw(figure: FigureBase) -> None:
        axes = tidy(figure.add_subplot())
        for (label, values), marks in zip(samples.items(), MARKS, strict=False):
            counts = np.histogram(values - log_mean, edges)[0]
            centres, counts, unit = (edges[:-1] + width / 2)[counts > 0], counts[counts > 0], len(values) * width
            points(axes, centres, counts / unit, np.sqrt(counts) / unit, marks | {"label": label, "linestyle": "none"})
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


def points(axes: Axes, x: Any, y: Any, errors: Any, marks: dict[str, Any]) -> None:
    axes.errorbar(x, y, errors, markersize=3.5, linewidth=1, capsize=2, **marks)


def _band(axes: Axes, found: Estimate, label: str) -> None:
    axes.axhspan(found.value - found.error, found.value + found.error, color=LIGHT, linewidth=0)
    axes.axhline(found.value, color=MIDDLE, linestyle="--", linewidth=1, label=label)
