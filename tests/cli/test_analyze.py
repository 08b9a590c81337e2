import csv
import json
import subprocess
import sys
from io import StringIO

import numpy as np
import oracles
import pytest

from lacnf_fast import FastSampler, Lattice, load_run
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.cli import main

LATTICE = Lattice(8, lam=6.008)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for name, seed in (("one", 1), ("two", 2), ("twin", 1)):
        measure = {"=1+1": lambda phi: phi[:, 0, :2] ** 2}
        FastSampler(LATTICE, seed=seed, threads=1).run(4096, "cluster", root / name, measure=measure)
    for extent in (4, 10):
        FastSampler(Lattice(extent, lam=6), seed=1, threads=1).run(2048, "hmc", root / "scan" / f"{extent}x{extent}")
    fields = Ensemble(LATTICE, 1).draw(2000)
    np.save(root / "fields.npy", fields)
    np.save(root / "halved.npy", fields * np.sqrt(2))
    np.save(root / "cold.npy", np.concatenate([np.full((500, 8, 8), 0.7), fields]))
    np.save(root / "nan.npy", np.where(fields == fields.max(), np.nan, fields))
    np.save(root / "line.npy", Ensemble(Lattice((12,), lam=2), 1).draw(2000))
    return root


@pytest.fixture
def analyze(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored)

    def run(arguments, status=0):
        assert main(["analyze", *arguments.split()]) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == bool(status)
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def estimates(summary):
    return {name: Estimate(**found) for name, found in summary["observables"].items()}


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15 on")
def test_stored_runs_and_numpy_files_are_analysed_without_pytorch(stored):
    code = "import sys; from lacnf_fast.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "analyze", "one", "fields.npy", "--lam=6.008"], cwd=stored, check=True)


def test_table_json_and_csv_give_the_stored_run(analyze):
    chi2 = load_run("one").observables["chi2"]
    assert str(chi2) in analyze("one")
    assert analyze("one --json")["observables"]["chi2"] == chi2.as_dict()
    rows = list(csv.DictReader(StringIO(analyze("one --csv --reweight lam=6.1"))))
    own, moved = (row for row in rows if row["observable"] == "chi2")
    assert (float(own["value"]), float(own["error"]), own["lam"]) == (chi2.value, chi2.error, "6.008")
    assert (moved["lam"], moved["reweighted"]) == ("6.1", "1")
    assert "'=1+1[1]" in [row["observable"] for row in rows]


def test_replicas_combine_and_other_lattices_stay_apart(analyze):
    assert analyze("one two --json")["n"] == 8192
    runs = analyze("scan one two --json")["runs"]
    assert [(run["lattice"]["shape"][0], run["n"]) for run in runs] == [(4, 2048), (10, 2048), (8, 8192)]
    assert "external" in analyze("one fields.npy --lam 6.008")


@pytest.mark.parametrize("arguments", ["fields.npy", "fields.npy -L 8", "cold.npy --discard 500"])
def test_fields_of_another_program_give_the_true_values(analyze, arguments):
    assert oracles.agrees(estimates(analyze(f"{arguments} --lam 6.008 --json")), oracles.REFERENCE[LATTICE])


def test_fields_are_read_in_their_dimension_and_convention(analyze):
    assert oracles.agrees(estimates(analyze("line.npy --lam 2 --json")), oracles.transfer_matrix(Lattice((12,), lam=2)))
    halved, plain = analyze("halved.npy --m2 -4 --g 36.048 --json"), analyze("fields.npy --lam 6.008 --json")
    assert estimates(halved)["chi2"].value == pytest.approx(2 * estimates(plain)["chi2"].value, rel=1e-6)  # fp32 fields


@pytest.mark.parametrize("arguments", ["fields.npy --lam 5", "halved.npy --lam 6.008", "cold.npy --lam 6.008"])
def test_wrong_couplings_and_unthermalized_fields_give_no_estimates(analyze, arguments):
    assert "no estimates" in analyze(arguments, status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("one twin", "same seed"),
        ("fields.npy fields.npy --lam 6.008", "same fields"),
        ("nowhere", "no such file"),
        ("one --csv out.csv", "standard output"),
        ("one --json --csv", "one of"),
        ("one --lam 5", "not on 8x8 periodic, m2=-4, lam=5"),
        ("one --discard 5", "stored run"),
        ("fields.npy", "couplings"),
        ("fields.npy --lam 6 -L 16", "[n, 16, 16]"),
        ("fields.npy --lam 6 --dim 3", "--dim is 3"),
        ("fields.npy --lam 6 --discard 2000", "leaves none"),
        ("nan.npy --lam 6", "nan.npy contains NaN"),
        ("--report fields.npy halved.npy --lam 6", "not an earlier report"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(analyze, arguments, cause):
    assert cause in analyze(arguments, status=2)
    assert np.load("fields.npy").shape == (2000, 8, 8)


def test_an_unsound_run_still_gets_its_report(analyze, tmp_path):
    analyze(f"fields.npy --lam 5 --report {tmp_path / 'report.html'}", status=1)
    assert "FAILED" in (tmp_path / "report.html").read_text()
