import json
import os
import subprocess
import sys

import pytest
from oracles import REFERENCE, agrees

from lacnf_fast import Estimate, Lattice, load_run
from lacnf_fast.cli import main
from lacnf_fast.storage.models import new_flow, save_model

CLUSTER = "--method cluster --seed 1 -n 12800"


@pytest.fixture
def lacnf(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty directory, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status, (out, err) = main(line.split()), capsys.readouterr()
        return status, json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else out, err

    return run


def estimates(summary):
    return {name: Estimate(**found) for name, found in summary["observables"].items()}


def test_the_default_run_is_the_flow_and_is_right(lacnf):
    status, summary, err = lacnf("sample -L 16 --lam 4.99 --seed 1 --json")
    assert (status, err, summary["method"], summary["n"]) == (0, "", "flow", 100_000)
    assert {"model", "backend", "seconds", "acceptance", "ess", "tau_acc", "seed"} <= summary.keys()
    assert agrees(estimates(summary), REFERENCE[Lattice(**summary["lattice"])] | {"log_z": (84.286, 0.001)})


@pytest.mark.parametrize(("options", "parameters"), [("", {"resample": True}), ("--no-resample", {})])
def test_a_larger_lattice_is_resampled_unless_told_and_is_right_either_way(lacnf, options, parameters):
    summary = lacnf(f"sample -L 32 --lam 4.572 -n 20000 --seed 1 --json {options}")[1]
    assert summary["parameters"] == parameters
    assert agrees(estimates(summary), REFERENCE[Lattice(32, 4.572)])


def test_the_table_shows_what_the_json_does(lacnf):
    summary, table = (lacnf(f"sample -L 8 --lam 6.008 {CLUSTER} {form}")[1] for form in ("--json", ""))
    rows = [line.split()[:2] for line in table.splitlines()]
    assert all([name, str(found)] in rows for name, found in estimates(summary).items())
    assert (summary["model"], summary["ess"], summary["tau_acc"]) == (None, None, None)


@pytest.mark.parametrize(
    ("options", "lattice"),
    [
        ("-L 6x4 --lam 5 --m2 -3.5 --boundary open", Lattice((6, 4), 5, -3.5, "open")),
        ("-L 4 --dim 3 --kappa 0.18 --lam 1.1", Lattice.hopping((4, 4, 4), 0.18, 1.1)),
        ("-L 9 --dim 1 --m2 1 --g 3", Lattice.halved((9,), 1, 3)),
    ],
)
def test_geometries_and_conventions_are_named_in_the_output(lacnf, options, lattice):
    assert Lattice(**lacnf(f"sample {options} {CLUSTER} --json")[1]["lattice"]) == lattice
    assert str(lattice) in lacnf(f"sample {options} {CLUSTER}")[1]


def test_an_unsound_chain_gives_status_1_and_no_estimate(lacnf):
    save_model(new_flow("site", {"ndim": 2}), "untrained")
    status, summary, err = lacnf("sample -L 16 --lam 4.99 -n 1e3 --model untrained --seed 1 --json")
    assert (status, summary["observables"], len(err.splitlines())) == (1, None, 1)
    assert "stuck" in err
    assert summary["acceptance"] < 0.1


def test_a_stored_run_is_resumed_with_or_without_its_options(lacnf):
    assert lacnf(f"sample -L 8 --lam 6 {CLUSTER} -n 640 --out run --resume --keep-fields")[0] == 0
    assert lacnf("sample -L 8 --lam 6 -n 6400 --out run --resume")[0] == 0
    resumed = lacnf("sample -n 12800 --out run --resume --json")[1]
    assert resumed["observables"] == lacnf(f"sample -L 8 --lam 6 {CLUSTER} --json")[1]["observables"]
    assert load_run("run").fields.shape[2:] == (8, 8)


@pytest.mark.parametrize(("paired", "count"), [("", 4), ("--paired", 2)])
def test_a_scan_gives_one_table(lacnf, paired, count):
    line = f"sample -L 6,8 --lam 5.3,6.008 {paired} {CLUSTER}"
    runs = lacnf(f"{line} --json --out scan")[1]["runs"]
    assert len(runs) == count
    assert all(agrees(estimates(run), REFERENCE[Lattice(**run["lattice"])]) for run in (runs[0], runs[-1]))
    assert load_run("scan/8x8_m2=-4.0_lam=6.008").as_dict()["observables"] == runs[-1]["observables"]
    rows = lacnf(line)[1].splitlines()[-count:]
    assert all(str(estimates(run)["chi2"]) in row for run, row in zip(runs, rows, strict=True))


def test_reweighting_beyond_the_overlap_keeps_the_other_results(lacnf):
    line = f"sample -L 8 --lam 5.9 {CLUSTER} --reweight lam=6.008 --reweight lam=3,m2=-4"
    status, summary, err = lacnf(f"{line} --json")
    (near,) = summary["reweighted"]
    assert agrees(estimates(near), REFERENCE[Lattice(8, 6.008)])
    assert (status, "overlap" in err) == (2, True)
    assert "reweighted to 8x8 periodic, m2=-4, lam=6.008" in lacnf(line)[1]


def test_the_coupling_is_tuned_to_a_pole_mass(lacnf):
    runs = lacnf(f"sample -L 8,10 --lam 5 --pole-mass-L 3.96 {CLUSTER} --json")[1]["runs"]
    for run, lam in zip(runs, (6.008, 5.55), strict=True):  # the references' masses are 3.95 and 3.97
        assert agrees({"lam": Estimate(**run["tuned"]["lam"])}, {"lam": (lam, 0.01)})
        assert run["lattice"]["lam"] == run["tuned"]["lam"]["value"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sampel", "No such command"),
        ("sample --lam 5", "-L"),
        ("sample -L 8", "--lam"),
        ("sample -L 8x --lam 5", "-L takes"),
        ("sample -L 1 --lam 5", "extent"),
        ("sample -L 99999 --lam 5", "limit"),
        ("sample -L 8x8 --dim 3 --lam 5", "--dim"),
        ("sample -L 8 --lam five", "--lam must be a number"),
        ("sample -L 8 --lam nan", "finite"),
        ("sample -L 8 --lam -1", "negative"),
        ("sample -L 8 --lam 0", "diverges"),
        ("sample -L 8 --lam 1 --kappa 0.2 --m2 1", "couplings"),
        ("sample -L 8,9,10 --lam 5,6 --paired", "same length"),
        ("sample -L 8 --lam 5 -n 0", "-n"),
        ("sample -L 8 --lam 5 -n 1e30", "limited"),
        ("sample -L 4,2000 --lam 5 -n 1e8", "GiB"),
        ("sample -L 8 --lam 5 --threads many", "--threads"),
        ("sample -L 8 --lam 5 --method hmc --backend reference", "is for the flow"),
        ("sample -L 8 --lam 5 --method hmc --chains 20", "multiple of 16"),
        ("sample -L 8 --lam 5 --model absent.pth", "absent.pth"),
        ("sample -L 8 --lam 5 --keep-fields", "--out"),
        ("sample -L 8 --lam 5 --resume", "--out"),
        ("sample --out absent --resume", "absent"),
        ("sample -L 8 --lam 5 --reweight 5.1", "by name"),
        ("sample -L 8 --lam 5 --reweight kappa=1", "m2, lam"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(lacnf, line, cause):
    status, out, err = lacnf(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(("steps", "status"), [(6400, 0), (64, 1)])
def test_the_process_ends_with_its_status_and_all_of_its_output(steps, status):
    line = [sys.executable, *f"-m lacnf_fast sample -L 8 --lam 6 {CLUSTER} -n {steps} --json".split()]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, json.loads(done.stdout)["n"], len(done.stderr.splitlines())) == (status, steps, status)


def test_info_lists_back_ends_models_and_limits(lacnf):
    facts = lacnf("info --json")[1]
    assert (facts["backends"]["cpu"], facts["models"]["slice"]["kind"]) == ("available", "slice")
    assert all(word in lacnf("info")[1] for word in (*facts, *facts["backends"], *facts["models"]))
