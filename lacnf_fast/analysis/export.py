"""Hands a run over to pyerrors or ArviZ, which are optional dependencies."""

from __future__ import annotations

import json
from collections.abc import Iterable
from hashlib import sha256
from importlib import import_module
from typing import Any

import numpy as np

from lacnf_fast.analysis import correlators
from lacnf_fast.analysis.observables import AVERAGED, RECORDED
from lacnf_fast.analysis.series import by_chain
from lacnf_fast.errors import InputError
from lacnf_fast.run import Run

LEAST_PYERRORS_STEPS = 5
NOTABLE_WIDENING = 1.02  # the two Γ-methods agree more closely than this


def to_pyerrors(run: Run) -> dict[str, Any]:
    """name → `pyerrors.Obs`, or an array of them, with a replicum for each chain; "correlator" is a `pyerrors.Corr`.

    Fluctuations are about the mean of all chains, as in our own errors. About each chain's own mean, as pyerrors would
    take them, short chains would lose their scatter and give errors that are too small. Where our errors are wider
    than the Γ-method's, all fluctuations are scaled by one factor, which keeps their correlations.
    """
    pyerrors = _optional("pyerrors")
    run.require_sound()
    lengths = [replica.steps for replica in run.replicas for _ in range(replica.chains)]
    if min(lengths) < LEAST_PYERRORS_STEPS:
        raise InputError(f"pyerrors needs {LEAST_PYERRORS_STEPS} steps in each chain, and one has {min(lengths)}")
    # pyerrors correlates whatever shares an ensemble's name, so no two independent runs may share one.
    origin = [[replica.info.get(name) for name in ("seed", "stream", "digest")] for replica in run.replicas]
    digest = sha256(repr((run.lattice, run.method, run.model, origin)).encode()).hexdigest()[:8]
    names = [f"{'x'.join(map(str, run.lattice.shape))}_{run.method}_{digest}|r{i}" for i in range(run.chains)]

    def obs(series: np.ndarray, scale: float) -> Any:
        """[chains, steps, ...] → [...]"""
        if series.ndim > 2:
            return np.array([obs(series[:, :, i], scale) for i in range(series.shape[2])], object)
        chains = [chain[:length].astype(float) for chain, length in zip(series, lengths, strict=True)]
        mean = sum(chain.sum() for chain in chains) / run.n
        found = pyerrors.Obs(chains, names)
        for name in names:
            found.deltas[name] = scale * (found.deltas[name] + found.r_values[name] - mean)
            found.r_values[name] = mean
        found.gamma_method()
        return found

    widening = max(run.observables[name].error / obs(run.series[name], 1).dvalue for name in AVERAGED)
    scale = widening if widening > NOTABLE_WIDENING else 1
    found = {name: obs(run.series[name], scale) for name in run.observables if name in run.series}
    found["binder"] = 1 - obs(run.series["chi2"] ** 2, scale) / (3 * found["chi2"] ** 2)
    if "log_w" in run.series:
        log_z = run.observables["log_z"].value
        found["log_z"] = np.log(obs(np.exp(run.series["log_w"] - log_z), scale)) + log_z
    lattice = run.lattice
    pairs = by_chain(run.replicas, lambda block: np.moveaxis(correlators.slice_pairs(lattice, block), 0, -1))
    found.setdefault("correlator", pyerrors.Corr(list(obs(pairs, scale)[correlators.distances(lattice)])))
    for name in found.keys() & {"binder", "log_z"}:
        found[name].gamma_method()
    return found


def to_arviz(run: Run) -> Any:
    """An `xarray.DataTree` with the series as `posterior`, and acceptances, weights and log p as `sample_stats`.

    It is meant for diagnosis, so an unsound run is handed over too. Replicas are cut to the shortest one's length.
    """
    steps = min(replica.steps for replica in run.replicas)

    def group(names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: run.series[name][:, :steps] for name in names}

    stats = [name for name in (*RECORDED, "virial") if name in run.series]
    posterior = group(name for name in run.series if name not in stats)
    log_p = {"lp": -run.lattice.sites * posterior["action_density"]}
    attributes = {"inference_library": "lacnf-fast", "method": run.method, "sound": int(run.sound)}
    attributes |= {"lattice": json.dumps(run.lattice.as_dict())}
    return _optional("arviz").from_dict(
        {"posterior": posterior, "sample_stats": group(stats) | log_p},
        sample_dims=["chain", "draw"],
        check_conventions=False,  # it takes more chains than draws for a mistake
        attrs={"/": attributes},
    )


def _optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; install it with: pip install 'lacnf-fast[{package}]'") from None
