"""`train` and `lacnf train`: limits, files, and what goes wrong on the way."""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count

import pytest
import torch

from lacnf_fast import FastSampler, InputError, LacnfError, Lattice, train
from lacnf_fast.cli import main
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import load_model, model_info, new_flow
from lacnf_fast.training import checkpoint, couplings
from lacnf_fast.training.quality import Probe

LATTICE = Lattice(4, 5.0)
CPU = {"threads": 1, "device": "cpu"}
TINY = {"flow": "checkerboard", "config": {"depth": 2, "width": 4}, "batch_sites": 256} | CPU
TINY_WORDS = "-L 4 --lam 5 --flow checkerboard --config depth=2 --config width=4 --batch-sites 256 --threads 1"


def test_a_site_flow_learns_and_reports_its_true_acceptance():
    lattice = Lattice(6, 5.3)
    with torch.no_grad():
        trained = train(lattice, steps=150, batch_sites=2048, seed=1, threads=1)
    run = FastSampler(lattice, model=trained.flow, seed=2).run(20_000, method="flow")
    assert run.acceptance > 0.7
    assert (trained.acceptance, trained.ess) == pytest.approx((run.acceptance, run.ess), abs=0.06)  # 4σ of the probe


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("kind", ["slice", "checkerboard"])
def test_each_recipe_improves_a_copy_of_the_model(kind, recipe):
    start = new_flow(kind, {"depth": 2, "width": 4} | ({"batch_norm": True} if kind == "slice" else {}))
    before, probe = digest(start), Probe([LATTICE], 4096, 0, torch.device("cpu"), 1)
    trained = train(LATTICE, start, recipe=recipe, steps=30, lr=0.1, batch_sites=512, seed=1, **CPU)
    assert probe(trained.flow).spread < probe(start).spread / 2
    assert digest(start) == before


def test_a_run_stops_at_its_target_or_its_time():
    reached = train(LATTICE, steps=10**6, target=0.3, batch_sites=1024, seed=1, threads=1)
    assert reached.acceptance >= 0.3 and 0 < reached.steps < 1000
    assert train(LATTICE, reached.flow, target=0.2, threads=1).steps == 0
    assert train(LATTICE, **TINY, seconds=0.2).info["seconds"] >= 0.2


def faulty(fault):
    """The fast recipe, with `fault(step, flow)` as a factor on its loss."""
    steps = count()

    def loss(flow, *batch):
        return fault(next(steps), flow) * couplings.likelihood(flow, *batch)

    return replace(couplings.fast_recipe("checkerboard"), loss=loss, probe_sites=4096)


def test_a_nan_gradient_is_skipped():
    trained = train(LATTICE, **TINY, recipe=faulty(lambda step, _: torch.nan if step == 9 else 1), steps=20, seed=1)
    assert (trained.info["skipped_steps"], trained.info["retreats"]) == (1, 0)


@pytest.mark.parametrize("ruined", [torch.nan, 1e3])
def test_ruined_weights_give_way_to_the_best_ones(ruined, tmp_path, monkeypatch):
    monkeypatch.setattr("lacnf_fast.training.loop.FIRST_PROBE_INTERVAL", 10)

    def fault(step, flow):
        if step == 15:
            flow.realnvp.t[1].conv3.bias.data.fill_(ruined)
        return 1

    recipe = replace(faulty(fault), optimizer=torch.optim.Adam, schedule=lambda done, step: 1.0)
    best = train(LATTICE, **TINY, recipe=replace(recipe, loss=couplings.likelihood), steps=10, seed=1)
    trained = train(LATTICE, **TINY, recipe=recipe, steps=20, seed=1, out=tmp_path / "model")
    assert trained.info["retreats"] == 1
    assert digest(load_model(tmp_path / "model")) == digest(trained.flow) == digest(best.flow)


def test_a_hopeless_run_ends_with_its_weights_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("lacnf_fast.training.trainer.MAX_RETREATS", 2)
    with pytest.raises(LacnfError, match="any learning rate"):
        train(LATTICE, **TINY, recipe=faulty(lambda *_: torch.nan), steps=1000, out=tmp_path / "model")
    assert load_model(tmp_path / "model").kind == "checkerboard"


def test_the_recorded_command_makes_the_same_model(tmp_path, capsys):
    words = "train -L 3..5,6 --lam 5..6,4 --paired --pool 3 --aspect 2 --boundary periodic,open --steps 5 --seed 0"
    assert main([*words.split(), "--config", "width=4", "--threads", "1", "--json", "--out", str(tmp_path / "a")]) == 0
    output = capsys.readouterr()
    assert "acceptance" in output.err and json.loads(output.out)["steps"] == 5
    info = model_info(tmp_path / "a")
    assert len(info["lattices"]) == 12 and info["cpu_seconds"] >= 0
    assert main([*shlex.split(info["command"])[1:], "--out", str(tmp_path / "b")]) == 0
    assert digest(load_model(tmp_path / "a")) == digest(load_model(tmp_path / "b"))
    later = train(LATTICE, tmp_path / "a", steps=1, threads=1).info
    assert later["earlier_commands"] == [info["command"]]
    assert later["total_cpu_seconds"] == pytest.approx(later["cpu_seconds"] + info["cpu_seconds"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--steps 0", "steps"),
        ("--target 90", "between 0 and 1"),
        ("--lr nan", "lr"),
        ("--seconds -1", "seconds"),
        ("--flow spline", "flow must be"),
        ("--recipe paper", "slice and checkerboard"),
        ("--config colour=1", "colour"),
        ("--config width", "NAME=VALUE"),
        ("--model slice --flow site", "is a slice flow"),
        ("--model slice --config width=4", "fresh"),
        ("--flow slice --dim 3", "2 dimensions"),
        ("--batch-sites 10000000000000", "GiB"),
        ("-L 4..6..8", "two ends"),
    ],
)
def test_bad_requests_are_refused_and_leave_no_model(words, cause, tmp_path, capsys):
    assert main(["train", "-L", "4", "--lam", "5", *words.split(), "--out", str(tmp_path / "model")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("model*"))


def test_nothing_is_overwritten_or_resumed_as_another_job(tmp_path):
    out = tmp_path / "model"
    train(LATTICE, **TINY, steps=3, out=out)
    kept = out.read_bytes()

    def refused(cause, lattice=LATTICE, **options):
        with pytest.raises(InputError, match=cause):
            train(lattice, **TINY, steps=6, out=out, **options)
        assert out.read_bytes() == kept

    refused("exists")
    refused("lattices", Lattice(4, 6.0), resume=True)
    refused("seed", resume=True, seed=1)
    with checkpoint.claimed(out, resume=True):
        refused("another process", resume=True)
    saved = checkpoint.path_for(out)
    saved.write_bytes(saved.read_bytes()[:999])
    refused("truncated", resume=True)
    torch.save({"version": 2}, saved)
    refused("newer", resume=True)
    saved.unlink()
    refused("no checkpoint", resume=True)


@pytest.fixture
def launch():
    """Starts `lacnf train` after `prelude`, with a checkpoint at every step."""
    started = []

    def start(out, prelude="", **environment):
        script = (
            "import sys; from lacnf_fast.cli import main; from lacnf_fast.training import loop\n"
            f"loop.CHECKPOINT_SECONDS = 0\n{prelude}\nsys.exit(main())"
        )
        words = ["train", *TINY_WORDS.split(), "--device", "cpu", "--steps", "1e9", "--out", str(out)]
        options = {"env": os.environ | environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", script, *words], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def wait_for_steps(out, steps, process):
    while not out.exists() or model_info(out)["steps"] < steps:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


def test_a_killed_run_resumes_where_it_was(launch, tmp_path):
    process = launch(out := tmp_path / "model")
    wait_for_steps(out, 30, process)
    process.kill()
    process.wait()
    killed, saved = model_info(out), torch.load(checkpoint.path_for(out))["state"]
    steps = saved["counters"]["step"] + 4
    trained = train(LATTICE, **TINY, steps=steps, out=out, resume=True)
    resumed = torch.load(checkpoint.path_for(out))["state"]
    assert (trained.steps, trained.info["seed"]) == (steps, killed["seed"])
    assert resumed["optimizer"]["param_groups"][0]["step"] == steps
    assert resumed["best"]["spread"] <= saved["best"]["spread"]
    # The rate has all but decayed, so the weights must be near those saved, which are far from fresh ones.
    torch.testing.assert_close(resumed["weights"], saved["weights"], rtol=0, atol=0.05)


def test_two_ranks_train_one_model_and_survive_the_loss_of_one(launch, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    prelude = (
        "from lacnf_fast import Lattice, train; from lacnf_fast.flows.weights import digest\n"
        "for parallel in (True, False):\n"
        f"    print(digest(train(Lattice(4, 5.0), **{TINY}, steps=10, seed=1, parallel=parallel).flow), flush=True)"
    )
    out = tmp_path / "model"
    first, second = (
        launch(out, prelude, **job, RANK=rank, GLOO_SOCKET_IFNAME=socket.if_indextoname(1)) for rank in "01"
    )
    wait_for_steps(out, 5, first)
    second.kill()
    (printed, errors), (printed_by_second, _) = first.communicate(), second.communicate()
    together, alone = printed.split()
    assert printed == printed_by_second and together != alone
    assert first.returncode == 1 and "another rank has stopped" in errors and "Traceback" not in errors
    assert (info := model_info(out))["ranks"] == 2
    assert train(LATTICE, **TINY, steps=info["steps"] + 2, out=out, resume=True).steps == info["steps"] + 2
