import json

import pytest
from oracles import DATA

from lacnf_fast.cli import main
from lacnf_fast.flows.checkerboard import CheckerboardFlow
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.storage.models import save_model

COMMAND = ["profile", "-L", "4", "--lam", "5", "--device", "cpu", "--threads", "2", "--seconds", "0.002"]


@pytest.fixture
def saved(tmp_path):
    def save(flow, name="model"):
        save_model(flow, path := tmp_path / f"{name}.safetensors")
        return str(path)

    return save


@pytest.mark.parametrize(
    ("make", "more", "stages"),
    [
        (lambda: SliceFlow(2, 8), [], {"noise", "features", "network", "transform", "measure", "accept"}),
        (lambda: SliceFlow(2, 8), ["--symmetrize"], {"network", "symmetrize", "accept"}),
        (lambda: SiteFlow(ndim=2), [], {"noise", "accept"}),
        (lambda: CheckerboardFlow(2, 4), [], {"noise", "accept"}),
    ],
    ids=["slice", "symmetrized", "site", "reference"],
)
def test_json_has_every_part(make, more, stages, saved, capsys):
    assert main([*COMMAND, "--model", saved(make()), "--json", *more]) == 0
    found = json.loads(capsys.readouterr().out)
    assert {(point["threads"], point["batch"]) for point in found["throughput"]} >= {(1, 1), (2, 1)}
    assert found["stages"].keys() >= stages
    assert min(found["stages"].values()) >= 0 < found["stages"]["accept"]
    best = max(point["samples_per_second"] for point in found["throughput"])
    work = found["flops_per_sample"]
    assert found["share_of_peak"] == (work and pytest.approx(work * best / found["peak_flops"]))
    assert 2**20 < found["peak_memory"] < 2**40


def test_table_plot_and_trace(saved, tmp_path, capsys):
    plot, trace, name = tmp_path / "profile.png", tmp_path / "trace.json", r"[bold]$\x$"
    assert main([*COMMAND, "--model", saved(SliceFlow(2, 8), name), "--plot", str(plot), "--trace", str(trace)]) == 0
    text = capsys.readouterr().out
    assert all(words in text for words in (name, "2 threads", "transform", "of the measured peak", "peak memory"))
    assert plot.read_bytes().startswith(b"\x89PNG")
    names = {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}
    assert names >= {f"lacnf::CpuSliceBackend.{call}" for call in ("sample", "log_prob", "draw")}
    assert "lacnf::FlowChain.advance" in names


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--seconds", "0"], "--seconds"),
        (["--seconds", "nan"], "--seconds"),
        (["--plot", "plot.doc"], "ends in .png"),
        (["--trace", "no/such/folder/trace.json"], "folder that exists"),
        (["--model", str(DATA / "author" / "checkerboard_depth4_width8.pth"), "--backend", "cpu"], "does not run on"),
    ],
)
def test_bad_input_is_one_line(more, cause, capsys):
    assert main([*COMMAND, *more]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert cause in output.err
