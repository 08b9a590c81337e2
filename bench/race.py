"""Races the flow against the classical updates, on the line m_p L ≈ 4.

    python bench/race.py            # about 4 minutes on two cores; writes the results and the README's plot
    python bench/race.py --quick    # under a minute; prints only
    python bench/race.py --replot   # draws the plot again from the results

Every method runs through `FastSampler.run` with default settings, on the same threads, and with the plain estimator.
The clock covers the chain and its measurements, and leaves out training, tuning, thermalization and the analysis.
"""

import json
from contextlib import nullcontext
from math import ceil
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from lacnf_fast import FastSampler, Lattice, defaults, machine, native, pretrained
from lacnf_fast.analysis.estimate import with_error
from lacnf_fast.analysis.gamma import estimate_series
from lacnf_fast.chains import tuning
from lacnf_fast.run import Run
from lacnf_fast.storage.models import model_info

ROOT = Path(__file__).parent.parent
RESULTS, PLOT = ROOT / "bench/results/race.json", ROOT / "docs/figures/race.png"

LINE = {8: 6.008, 16: 4.99, 32: 4.572, 64: 4.398, 128: 4.32}
OBSERVABLES = {"chi2": "$\\chi_2$", "energy": "$E$", "phi2": "$\\phi^2$"}
STYLES: dict[str, dict[str, Any]] = {
    "flow": {"label": "site flow", "color": "#b2182b", "marker": "o", "linewidth": 2.4, "zorder": 3},
    "unresampled": {"label": "site flow, Metropolis–Hastings", "color": "#e08a80", "marker": ".", "linewidth": 1},
    "cluster": {"label": "cluster", "color": "#08306b", "marker": "s", "linestyle": "--"},
    "wolff": {"label": "cluster, one at a time", "color": "#4292c6", "marker": "D", "linestyle": (0, (5, 1, 1, 1))},
    "hmc": {"label": "HMC", "color": "#1b7837", "marker": "^", "linestyle": (0, (2, 2))},
    "metropolis": {"label": "Metropolis", "color": "#777777", "marker": "v", "linestyle": ":"},
}

# A run lasts SECONDS, or longer to reach ENOUGH steps, within the two limits.
SECONDS, ENOUGH, MOST_SECONDS, MOST_STEPS = 0.6, 2**16, 30.0, 2**21
PARTS, MORE_ROUNDS, LONG_SECONDS = 16, 7, 8.0

type Entry = dict[str, Any]


class Entrant:
    """One method at one size. Its first run gives τ_int; unless that was long, later ones time it again."""

    def __init__(self, extent: int, name: str, threads: int, scale: float, model: str | None) -> None:
        self.name, lattice = name, Lattice(extent, LINE[extent])
        model = model or defaults.shipped_for(lattice) or defaults.LARGE  # named, so that no run tunes its own
        self.method = {"unresampled": "flow", "wolff": "cluster"}.get(name, name)
        options: Entry = {"threads": threads, "seed": 1, "resample": False if name == "unresampled" else None}
        self.sampler = FastSampler(lattice, model if self.method == "flow" else None, "cpu", **options)
        self.chains = None if self.method == "flow" else max(64, 16 * threads)  # a vector of chains for every thread
        n = 128
        while (pilot := self.run(n)).seconds < 0.02:
            n *= 8
        speed = pilot.n / pilot.seconds
        run = self.run(scale * min(max(SECONDS * speed, ENOUGH), MOST_SECONDS * speed, MOST_STEPS))
        self.again = scale * min(SECONDS * speed, MOST_STEPS) * (run.seconds < scale * LONG_SECONDS)
        self.step_seconds = [run.seconds / run.n]
        self.summary = run.as_dict()
        self.taus = {observable: tau_int(run, observable) for observable in OBSERVABLES if run.sound}

    def run(self, n: float) -> Run:
        wolff = self.name == "wolff"  # the textbook update, which flips the cluster of a single site
        with patch.object(tuning, "FLIPPED_SHARE", 0) if wolff else nullcontext():
            return self.sampler.run(ceil(n), self.method, chains=self.chains, progress=False)

    def time_again(self) -> None:
        if self.again:
            run = self.run(self.again)
            self.step_seconds.append(run.seconds / run.n)

    def entry(self) -> Entry:
        """Rates are 1 / (2 τ_int · seconds per step), with the errors of both. An unsound run has none."""
        lattice, times = self.sampler.lattice, np.array(self.step_seconds)
        kept = ("model", "n", "seconds", "acceptance", "ess", "parameters", "sound")
        entry = {"L": lattice.shape[0], "lam": lattice.lam, "method": self.name, "step_seconds": self.step_seconds}
        entry |= {key: self.summary[key] for key in kept}
        if entry["sound"]:
            entry |= {"chi2": self.summary["observables"]["chi2"], "rates": {}}
        for name, (tau, uncertainty) in self.taus.items():
            value = 1 / (2 * tau * times.mean())
            error = value * np.hypot(uncertainty, relative_error(times))
            entry["rates"][name] = {"value": value, "error": error, "tau_int": tau}
        return entry


def relative_error(values: np.ndarray) -> float:
    """Of their mean."""
    return values.std() / values.mean() / max(len(values) - 1, 1) ** 0.5


def tau_int(run: Run, name: str) -> tuple[float, float]:
    """With its relative error, from the scatter between parts of the run."""
    parts = np.array_split(run.series[name], PARTS, axis=0 if run.chains >= PARTS else 1)
    return run.observables[name].tau_int, relative_error(np.array([estimate_series(part).tau_int for part in parts]))


def payback(entries: list[Entry], threads: int) -> Entry:
    """Against each opponent at one size: the flow's lead in χ₂, and the flow steps that repay its training."""
    flow, *opponents = entries
    if not flow["sound"]:
        return {}
    path = pretrained.path(flow["model"]) if flow["model"] in pretrained.names() else Path(flow["model"])
    info = model_info(path) if path.is_file() else {}
    training, ours = info.get("total_cpu_seconds"), flow["rates"]["chi2"]
    found = {}
    for opponent in (entry for entry in opponents if entry["sound"] and not entry["model"]):
        theirs = opponent["rates"]["chi2"]
        lead = ours["value"] / theirs["value"]
        error = lead * np.hypot(ours["error"] / ours["value"], theirs["error"] / theirs["value"])
        saved = threads * (lead - 1) * np.mean(flow["step_seconds"])  # CPU seconds, by each step of the flow
        steps = training / saved if training and saved > 0 else None
        found[opponent["method"]] = {"lead": lead, "lead_error": error, "payback_steps": steps}
    return {"training_cpu_seconds": training, "against": found}


def print_size(entries: list[Entry]) -> None:
    for entry in entries:
        rates = [with_error(found["value"], found["error"]) for found in entry.get("rates", {}).values()]
        cells = [entry["L"], entry["method"], *(rates or ["unsound", "", ""]), "", ""]
        if versus := entries[0].get("against", {}).get(entry["method"]):
            lead, steps = versus["lead"], versus["payback_steps"]
            cells[-2:] = (
                with_error(lead, versus["lead_error"]),
                f"{steps:.1e}" if steps else "?" if lead > 1 else "never",
            )
        print_row(*cells)


def print_row(*cells: Any) -> None:
    print("{:>4}  {:<13}{:>13}{:>13}{:>13}{:>13}{:>20}".format(*cells), flush=True)


def draw(results: Entry) -> Figure:
    figure = Figure((10.5, 4.1), layout="constrained")
    panels = figure.subplots(1, len(OBSERVABLES), sharey=True, width_ratios=[1.5, 1, 1])
    extents = sorted({entry["L"] for entry in results["entries"]})
    for axes, (name, label) in zip(panels, OBSERVABLES.items(), strict=True):
        for method, style in STYLES.items():
            entries = [entry for entry in results["entries"] if entry["method"] == method and entry["sound"]]
            values, errors = ([entry["rates"][name][key] for entry in entries] for key in ("value", "error"))
            axes.errorbar([entry["L"] for entry in entries], values, errors, markersize=5, capsize=2, **style)
        axes.set(xscale="log", yscale="log", xlabel="lattice extent $L$", title=label)
        axes.set_xticks(extents, map(str, extents))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("independent samples per second")
    panels[0].legend(frameon=False, handlelength=3.5, loc="lower left")
    figure.supxlabel(
        f"$L \\times L$, $m^2 = -4$, $m_p L \\approx 4$.  {results['cpu']} ({results['instruction_set']}), "
        f"{results['threads']} thread{'s' * (results['threads'] > 1)} for every method.  "
        "Plain estimators; training and tuning are left out."
        + "\nA missing point is a run that failed a health check."
        * any(not e["sound"] for e in results["entries"]),
        fontsize="small",
    )
    return figure


def race(extents: list[int], threads: int, scale: float, model: str | None) -> Entry:
    results: Entry = machine.processor() | {"threads": threads, "versions": machine.versions(), "entries": []}
    print(f"Independent samples per second on {results['cpu']} ({results['instruction_set']}), {threads} thread(s)")
    print_row("L", "method", *OBSERVABLES, "flow's lead", "steps to pay back")
    for extent in extents:
        entrants = [Entrant(extent, name, threads, scale, model) for name in STYLES]
        for entrant in entrants * MORE_ROUNDS:  # in turns, so that a busy spell of the machine hits them all
            entrant.time_again()
        entries = [entrant.entry() for entrant in entrants]
        entries[0] |= payback(entries, threads)
        print_size(entries)
        results["entries"] += entries
    return results


def main(
    quick: Annotated[bool, typer.Option("--quick", help="Shorter runs up to L = 64; writes nothing.")] = False,
    replot: Annotated[bool, typer.Option("--replot", help="Only draw the stored results.")] = False,
    threads: Annotated[int | None, typer.Option(help="CPU threads (default: all).")] = None,
    model: Annotated[
        str | None, typer.Option(help="The flow's model (default: the shipped one for each size).")
    ] = None,
    results: Path = RESULTS,
    plot: Path = PLOT,
) -> None:
    """Race the flow against the cluster update, HMC and Metropolis."""
    if quick:
        race(list(LINE)[:-1], native.thread_count(threads), 0.1, model)
        return
    for path in (results, plot):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not replot:
        results.write_text(json.dumps(race(list(LINE), native.thread_count(threads), 1, model), indent=1) + "\n")
    draw(json.loads(results.read_text())).savefig(plot, dpi=150)


if __name__ == "__main__":
    typer.run(main)
