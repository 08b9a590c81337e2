"""`pytest` runs the tests; `pytest --benchmark` runs the benchmarks in bench/ instead."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks instead of the tests")
    parser.addoption("--benchmark-results", metavar="FILE", help="save the results that bench/figures.py reads")


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--benchmark")
    others = [item for item in items if ("benchmark" in item.fixturenames) != wanted]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if ("benchmark" in item.fixturenames) == wanted]


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Keeps tuned models out of the user's own cache."""
    monkeypatch.setenv("LACNF_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
