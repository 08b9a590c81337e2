import pytest
from figures import filled, race_tables
from tables import tables


def result(row, column, best, items=100, baseline=False, limit=None):
    unit = "samples/s" if items else "ms"
    return dict(table="t", row=row, column=column, best=best, items=items, unit=unit, baseline=baseline, limit=limit)


def test_cells_give_rates_against_their_baseline_and_limit():
    found = tables([result("a", "x", 2, baseline=True), result("b", "x", 0.5, limit=250), result("b", "y", 0.003)])
    assert found["t"].splitlines() == [
        "| samples/s | x | y |",
        "| --- | --: | --: |",
        "| a | 50 |  |",
        "| b | 200 (4.0×, 80% of peak) | 33,300 |",
    ]
    assert tables([result("a", "x", 0.012345, items=None)])["t"].endswith("| a | 12.3 |")


def test_only_the_marked_places_change():
    page = "before\n<!-- table: a -->\nold\n<!-- end -->\nbetween\n<!-- table: b --><!-- end -->\n"
    found = {"a": r"new \1", "b": "too"}
    fresh = filled(page, found)
    assert fresh.split() == page.replace("old", r"new \1").replace("--><!--", "--> too <!--").split()
    assert filled(fresh, found) == fresh
    with pytest.raises(SystemExit, match="no results for b"):
        filled(page, {"a": ""})


def test_an_unsound_run_shows_no_rate():
    flow = dict(method="flow", L=8, sound=False, model="site", step_seconds=[0.001, 0.003], acceptance=0.01, ess=0.002)
    rates = {name: {"value": 12345} for name in ("chi2", "energy", "phi2")}
    entries = [flow, flow | {"method": "unresampled"}, dict(method="cluster", L=8, sound=True, rates=rates)]
    found = race_tables({"entries": entries})
    assert found["race-chi2"].splitlines()[2::2] == ["| site flow | fails a check |", "| cluster | 12,300 |"]
    assert "| proposals/s | 500 |" in found["race-flow"]
