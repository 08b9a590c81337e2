import json

import pytest
from matplotlib.image import imread
from oracles import REFERENCE, agrees

from lacnf_fast import FastSampler, Lattice
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.cli import main
from lacnf_fast.storage.models import model_info

QUICK = ["reproduce", "--device", "cpu", "--threads", "1", "--json"]


def test_narrow_models_beside_the_paper(tmp_path, capsys):
    assert main([*QUICK, "-L", "8", "-n", "3000", "--out", str(tmp_path)]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    (site,), (sliced,), (baseline,) = (results["models"][name]["chains"] for name in ("site", "model1", "model3"))
    found = {name: Estimate(*pair) for name, pair in site["observables"].items()}
    assert agrees(found, REFERENCE[Lattice(8, 6.008)]) and not agrees(found, REFERENCE[Lattice(10, 5.55)])
    assert site["tau_acc"][0] < 0.7 < sliced["tau_acc"][0] < baseline["tau_acc"][0]
    # The right fit of the paper's own tables.
    assert [round(z, 2) for z, _ in results["paper"]["z"].values()] == [0.60, 0.32, 1.10]
    assert "3,000 steps" in (tmp_path / "table.md").read_text(encoding="utf-8")
    assert all(imread(tmp_path / f"figure{number}.png").std() > 0 for number in range(3, 7))


def test_a_tiny_full_study_resumes_without_training_again(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lacnf_fast.training.quality.MOST_SAMPLES", 16)
    words = [*QUICK, "--full", "--width", "2", "--train-steps", "1", "-L", "8", "--out", str(tmp_path)]
    assert main([*words, "-n", "20"]) == 0
    first, second, third = (model_info(tmp_path / "models" / f"model{i}.safetensors") for i in "123")
    assert first["config"] == second["config"] == {"depth": 8, "width": 2, "batch_norm": True}
    assert (second["lr"], second["lattices"][0]["shape"], third["config"]["depth"]) == (1e-5, [20, 20], 12)
    assert main([*words, "-n", "30"]) == 2
    assert main([*words, "--resume", "--seed", "1"]) == 2
    capsys.readouterr()
    monkeypatch.setattr("lacnf_fast.training.couplings.reverse_kl", None)
    assert main([*words, "-n", "30", "--resume"]) == 0
    model = json.loads(capsys.readouterr().out)["models"]["model1"]
    assert (model["steps"], model["symmetrized"]) == (30, True)
    assert model["chains"][0]["failed"] and not model["chains"][0]["observables"]


@pytest.mark.parametrize(("words", "cause"), [("-L 9", "sizes"), ("--width 8", "--full"), ("", "not empty")])
def test_bad_requests_touch_nothing(words, cause, tmp_path, capsys):
    (tmp_path / "table.md").write_text("mine")
    assert main(["reproduce", *words.split(), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_shipped_slice_flow_is_accepted_half_the_time():
    assert FastSampler(Lattice(16, 4.99), "slice", seed=1).run(10_000, "flow").acceptance >= 0.5
