"""The paper's figures 3 to 6. Its points are grey crosses, or thin lines where there are several sets."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from lacnf_fast.analysis.estimate import with_error
from lacnf_fast.report.figures import MARKS, bartlett_errors, points, tidy
from lacnf_fast.reproduce.results import Results, lengths, observable, published_tau
from lacnf_fast.reproduce.study import NAMES, PAPER, PAPER_STEPS

STYLES: dict[str, dict[str, Any]] = {
    "site": {"color": "black", "marker": "D", "linestyle": "-"},
    "model1": MARKS[0] | {"markerfacecolor": "white"},
    "model2": MARKS[1],
    "model3": MARKS[2],
}
PUBLISHED = MARKS[3] | {"linestyle": "none", "label": "paper"}
COMPARED = ("site", "model1", "model2")
CORRELATED = {
    "acc": r"$\rho_\mathrm{acc}$",
    "phi2": r"$\rho_{G(0)}$",
    "chi2": r"$\rho_{\chi_2}$",
    "energy": r"$\rho_E$",
}


def pole_mass(results: Results) -> Figure:
    figure = _page(results, COMPARED, (7.0, 4.2))
    axes = _against_size(figure.add_subplot(), "$m_p L$")
    axes.axhline(4, color="0.8", linewidth=0.8, zorder=0)
    _observable(axes, results, "pole_mass_L")
    axes.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def autocorrelations(results: Results) -> Figure:
    """A panel for each size. The curves are Model 1's, as in the paper, with the others' ρ_acc for scale."""
    figure = _page(results, ("site", "model1", "model3"), (10.0, 5.6), paper=False)
    chains = [results["models"][name]["chains"] for name in ("model1", "model3", "site")]
    panels = figure.subplots(2, 4, sharey=True).ravel()
    for axes, chain, baseline, site in zip(panels, *chains, strict=False):
        tidy(axes, whole_x=True).axhline(0, color="0.8", linewidth=0.8, zorder=0)
        for (name, label), marks in zip(CORRELATED.items(), MARKS, strict=True):
            rho = np.array(chain["rho"][name])
            errors = None if name == "acc" else bartlett_errors(rho, results["models"]["model1"]["steps"])
            points(axes, np.arange(len(rho)), rho, errors, marks | {"label": f"Model 1, {label}"})
        for other, name, style in ((baseline, "model3", (0, (5, 2))), (site, "site", "-")):
            label = f"{NAMES[name]}, {CORRELATED['acc']}"
            axes.plot(other["rho"]["acc"], color="black", linestyle=style, linewidth=1.6, label=label)
        axes.set(title=f"$L$ = {chain['L']}", xlabel=r"$\tau$, in steps", xlim=(-0.7, 20.7))
    for axes in panels[::4]:
        axes.set_ylabel(r"$\rho(\tau)$")
    for axes in panels[len(chains[0]) :]:
        axes.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="center", handlelength=3.5)
    return figure


def mixing_time(results: Results) -> Figure:
    """An arrow marks a chain too short for its τ_acc."""
    figure = _page(results, tuple(NAMES), (9.0, 4.8))
    axes = _against_size(figure.add_subplot(), r"$\tau_\mathrm{acc}$, in steps")
    handles: list[Any] = []
    for name in ("model3", "model1", "model2", "site"):
        model, style = results["models"][name], STYLES[name]
        sizes = [chain["L"] for chain in model["chains"]]
        tau, error = np.array([chain["tau_acc"] for chain in model["chains"]]).T
        bound = np.array([not chain["tau_acc_resolved"] for chain in model["chains"]])
        label = f"{NAMES[name]}, $z$ = {with_error(*model['z'])}" if np.isfinite(model["z"][0]) else NAMES[name]
        marks: dict[str, Any] = style | {"lolims": bound, "label": label, "markerfacecolor": style["color"]}
        points(axes, sizes, tau, np.where(bound, tau / 2, error), marks)
        handles.append(axes.containers[-1])
        if name != "site":
            label = f"paper's {NAMES[name]}, $z$ = {with_error(*results['paper']['z'][name])}"
            marks = style | {"linestyle": ":", "markerfacecolor": "white", "linewidth": 0.8, "markersize": 6}
            handles += axes.plot(PAPER["L"], published_tau(name), label=label, **marks)
    axes.set(yscale="log", ylim=(0.4, None))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.legend(handles=handles, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3.5)
    return figure


def susceptibility_and_energy(results: Results) -> Figure:
    """Below each, the ratios to the site flow's values, since the errors are smaller than the markers."""
    figure = _page(results, COMPARED, (9.0, 5.6))
    panels = figure.subplots(2, 2, height_ratios=(3, 2)).T
    for (top, bottom), name, label in zip(panels, ("chi2", "energy"), (r"$\chi_2$", "$E$"), strict=True):
        _observable(_against_size(top, label), results, name)
        unit = {chain["L"]: observable(chain, name)[0] for chain in results["models"]["site"]["chains"]}
        _observable(_against_size(bottom, f"{label} / site flow's"), results, name, unit)
        bottom.axhline(1, color="0.8", linewidth=0.8, zorder=0)
    panels[0, 0].legend(frameon=False)
    return figure


FIGURES = {3: pole_mass, 4: autocorrelations, 5: mixing_time, 6: susceptibility_and_energy}


def save_figures(results: Results, folder: Path) -> None:
    for number, draw in FIGURES.items():
        draw(results).savefig(folder / f"figure{number}.png", dpi=110)


def _page(results: Results, models: tuple[str, ...], size: tuple[float, float], paper: bool = True) -> Figure:
    figure = Figure(size, layout="constrained")
    published = f"\nPaper: {PAPER_STEPS:,} symmetrized steps." if paper else ""
    figure.supxlabel(f"{lengths(results, list(models))}.{published}", fontsize="small")
    return figure


def _against_size(axes: Axes, label: str) -> Axes:
    tidy(axes).set(xlabel="$L$", ylabel=label, xticks=PAPER["L"])
    return axes


def _observable(axes: Axes, results: Results, name: str, unit: dict[int, float] | None = None) -> None:
    """Sets lie side by side at each size, so that their error bars do not hide one another."""
    sets = [
        ({chain["L"]: observable(chain, name) for chain in results["models"][model]["chains"]}, STYLES[model], model)
        for model in COMPARED
    ]
    for i, (values, style, model) in enumerate(
        [*sets, (dict(zip(PAPER["L"], PAPER[name], strict=True)), PUBLISHED, "")]
    ):
        scaled = np.array([np.divide(pair, unit.get(size, np.nan) if unit else 1) for size, pair in values.items()])
        marks = {"label": NAMES.get(model)} | style | {"linestyle": "none"}
        points(axes, np.array(list(values)) + 0.2 * (i - 1.5), scaled[:, 0], scaled[:, 1], marks)
