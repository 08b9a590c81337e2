"""`pytest --benchmark`: each benchmark is one cell of a table, and takes half a second unless a call is longer."""

import json
from functools import cache
from pathlib import Path
from time import perf_counter

import pytest
import torch
from tables import tables

from lacnf_fast import FastSampler, machine, native
from lacnf_fast.flows.checkerboard import CheckerboardFlow
from lacnf_fast.flows.site import SiteFlow

SECONDS = 0.3
MAX_ROUNDS = 200
RESULTS = pytest.StashKey[list]()


@pytest.fixture
def timed(benchmark, request):
    """`timed(work, table, row, column, items)` gives items per second, or milliseconds if there are no items.

    One call warms up and sets the number of rounds; `rounds` fixes them and skips that call. The other cells of a
    column are compared with its `baseline`, and a cell with its `limit`, in items per second.
    """

    def time(work, table, row, column, items=None, unit="samples/s", rounds=None, baseline=False, limit=None):
        if rounds is None:
            began = perf_counter()
            work()
            rounds = max(1, min(MAX_ROUNDS, round(SECONDS / (perf_counter() - began))))
        benchmark.group = table
        benchmark.pedantic(work, rounds=rounds)
        if benchmark.disabled:
            return
        stats = benchmark.stats.stats
        result = {"table": table, "row": row, "column": column, "items": items, "unit": unit if items else "ms"}
        result |= {"baseline": baseline, "limit": limit, "rounds": rounds}
        benchmark.extra_info.update(result)
        quantiles = {"best": stats.min, "median": stats.median, "worst": stats.max}
        request.config.stash.setdefault(RESULTS, []).append(result | quantiles)

    before = torch.get_num_threads()
    torch.set_num_threads(native.thread_count(None))  # PyTorch gets as many threads as the engines
    yield time
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def sampler():
    """`sampler(lattice, kind, backend, ...)`. Speed does not depend on the weights, so some models are untrained."""

    @cache
    def make(lattice, kind, backend="cpu", **options):
        if backend in ("cuda", "triton") and not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        fresh = {"checkerboard": lambda: CheckerboardFlow(12, 16)}
        if lattice.ndim != 2:
            fresh["site"] = lambda: SiteFlow(ndim=lattice.ndim)
        device = "cuda" if backend in ("cuda", "triton") else "cpu"
        return FastSampler(lattice, fresh[kind]() if kind in fresh else kind, backend, device, seed=1, **options)

    return make


def pytest_terminal_summary(terminalreporter, config):
    results = config.stash.get(RESULTS, [])
    for name, table in tables(results).items():
        terminalreporter.write(f"\n{name}\n\n{table}\n")
    if results and (path := config.getoption("--benchmark-results")):
        where = machine.processor() | {"threads": native.thread_count(None)} | machine.versions()
        lines = ",\n".join(json.dumps(result, ensure_ascii=False) for result in results)  # a line each, for diffs
        Path(path).write_text(f'{{"machine": {json.dumps(where)}, "results": [\n{lines}\n]}}\n', encoding="utf-8")
