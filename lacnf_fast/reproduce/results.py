"""A study's numbers: plain values, from which its JSON, its table and its figures are all made."""

from math import nan
from typing import Any

import numpy as np

from lacnf_fast.analysis.estimate import Estimate, with_error
from lacnf_fast.analysis.scaling import fit_z
from lacnf_fast.reproduce.study import NAMES, PAPER, Runs
from lacnf_fast.run import Run

OBSERVABLES = {"pole_mass_L": "m_p L", "chi2": "χ₂", "energy": "E"}
AUTOCORRELATED = ("phi2", "chi2", "energy")
LAGS = 20
LONG_ENOUGH = 50  # τ_acc of a chain shorter than this many τ_acc is no measurement

type Results = dict[str, Any]


def summarize(runs: Runs) -> Results:
    """{"models": {name: {steps, symmetrized, z, chains: [a dict per L]}}, "paper": its tables, and their z}"""
    models = {}
    for name, by_size in runs.items():
        chains = [_chain(size, run) for size, run in by_size.items()]
        measured = [(chain["L"], *chain["tau_acc"]) for chain in chains if chain["tau_acc_resolved"]]
        z = fit_z(*zip(*measured, strict=True)) if len(measured) > 1 else Estimate(nan, nan)
        first = next(iter(by_size.values()))
        symmetrized = bool(first.info["symmetrize"])
        models[name] = {"steps": first.n, "symmetrized": symmetrized, "z": _pair(z), "chains": chains}
    paper_z = {name: _pair(fit_z(PAPER["L"], published_tau(name))) for name in NAMES if name != "site"}
    return {"models": models, "paper": PAPER | {"z": paper_z}}


def published_tau(model: str) -> list[float]:
    return PAPER[f"tau_acc_model_{model[-1]}"]


def observable(chain: Results, name: str) -> list[float]:
    """Value and error; NaN if the chain is unsound, or noise leaves it undefined."""
    return chain["observables"].get(name, [nan, nan])


def table(results: Results) -> str:
    """Markdown: the observables, then acceptance and τ_acc, with the paper's values in the same rows."""
    models = results["models"]
    observables = [["L", "λ", *(f"{head}{source}" for head in OBSERVABLES.values() for source in ("", ", paper"))]]
    mixing = [["L", *(f"{title}{source}" for title in NAMES.values() for source in ("", ", paper"))][:-1]]
    for i, chain in enumerate(models["site"]["chains"]):
        row = PAPER["L"].index(chain["L"])
        values = [pair for name in OBSERVABLES for pair in (observable(chain, name), PAPER[name][row])]
        observables.append([str(chain["L"]), f"{chain['lam']:g}", *(with_error(*pair) for pair in values)])
        mixing.append([str(chain["L"])])
        for name in NAMES:
            mixing[-1].append(_mixing(models[name]["chains"][i]))
            if name != "site":
                accepted = f", {PAPER['acceptance_model_1'][row]:.0%}" if name == "model1" else ""
                mixing[-1].append(f"{published_tau(name)[row]:.3g}{accepted}")
    fits = [z for name in NAMES for z in (models[name]["z"], results["paper"]["z"].get(name)) if z]
    mixing.append(["z", *(with_error(*z) for z in fits)])
    parts = [
        f"Observables from the site flow, {lengths(results, ['site'])}:",
        _markdown(observables),
        f"τ_acc and acceptance; {lengths(results, list(NAMES))}:",
        _markdown(mixing),
    ]
    if not all(chain["tau_acc_resolved"] for model in models.values() for chain in model["chains"]):
        parts.append(f"≳ marks a chain shorter than {LONG_ENOUGH} τ_acc, which the fit of z leaves out.")
    if unsound := [f"{NAMES[name]} at L = {c['L']}" for name in NAMES for c in models[name]["chains"] if c["failed"]]:
        parts.append(f"(*) The chain failed a health check, so it gives no observables: {', '.join(unsound)}.")
    return "\n\n".join(parts) + "\n"


def lengths(results: Results, names: list[str]) -> str:
    """How long the chains of these models are, in words."""
    groups: dict[str, list[str]] = {}
    for name in names:
        model = results["models"][name]
        groups.setdefault(f"{model['steps']:,}{' symmetrized' * model['symmetrized']} steps", []).append(NAMES[name])
    return "; ".join(f"{', '.join(titles)}: " * (len(names) > 1) + length for length, titles in groups.items())


def _chain(size: int, run: Run) -> Results:
    tau, error = run.tau_acc or nan, run.tau_acc_error or nan
    found = run.observables if run.sound else {}
    return {
        "L": size,
        "lam": run.lattice.lam,
        "model": run.model,
        "acceptance": run.acceptance,
        "ess": run.ess,
        "tau_acc": [tau, error],
        "tau_acc_resolved": bool(run.n > LONG_ENOUGH * tau and error > 0),
        "failed": [check.detail for check in run.checks if not check.passed],
        "observables": {name: _pair(found[name]) for name in OBSERVABLES if name in found},
        "rho": {"acc": np.asarray(run.rho_acc())[: LAGS + 1].tolist()}
        | {name: run.autocorrelation(name, LAGS).tolist() for name in AUTOCORRELATED},
    }


def _pair(estimate: Estimate) -> list[float]:
    return [estimate.value, estimate.error]


def _mixing(chain: Results) -> str:
    tau = with_error(*chain["tau_acc"]) if chain["tau_acc_resolved"] else f"≳ {chain['tau_acc'][0]:.0f}"
    return f"{tau}, {chain['acceptance']:.0%}{' *' * bool(chain['failed'])}"


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
