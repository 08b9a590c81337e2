"""Real processes on gloo, over the loopback interface."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from oracles import REFERENCE, agrees

from lacnf_fast import Estimate, FastSampler, InputError, LacnfError, Lattice, load_run
from lacnf_fast.chains import runner
from lacnf_fast.storage.models import new_flow

LATTICE = Lattice(8, lam=6.008)
SITE = new_flow("site", {"ndim": 2})
LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "MASTER_ADDR": "127.0.0.1"}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def on_two_ranks(task):
    """What `task(rank)` gives or raises on each rank, or None for one that died. Forks spare two imports of torch."""
    context, port = multiprocessing.get_context("fork"), free_port()

    def work(rank, send):
        os.environ.update(LOOPBACK, RANK=str(rank), WORLD_SIZE="2", MASTER_PORT=port)
        try:
            send.send(task(rank))
        except LacnfError as error:
            send.send(error)

    def start(rank):
        receive, send = context.Pipe(duplex=False)
        with send:
            context.Process(target=work, args=(rank, send), daemon=True).start()
        return receive

    def result(receive):
        assert receive.poll(120), "a rank hangs"
        try:
            return receive.recv()
        except EOFError:
            return None

    return list(map(result, [start(0), start(1)]))


def test_torchrun_prints_one_combined_result(tmp_path):
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = "-m lacnf_fast sample -L 8 --lam 6.008 --m2 -4 -n 40000 --seed 1 --json --out run"
    line = [sys.executable, *launch.split(), *command.split()]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=os.environ | LOOPBACK)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["n"], summary["chains"], summary["method"]) == (40_000, 2, "flow")
    assert agrees({name: Estimate(**found) for name, found in summary["observables"].items()}, REFERENCE[LATTICE])
    assert load_run(tmp_path / "run").as_dict()["observables"] == summary["observables"]


def test_ranks_add_chains_under_one_seed():
    first, second = on_two_ranks(lambda _: FastSampler(LATTICE).run(12_800, "cluster"))
    alone = FastSampler(LATTICE, seed=first.seed)
    expected = np.concatenate([alone.run(6400, "cluster").series["chi2"] for _ in range(2)])
    assert np.array_equal(first.series["chi2"], expected)
    assert np.array_equal(second.series["chi2"], expected)
    assert len(np.unique(expected[:, 0])) == len(expected)


def test_a_killed_rank_ends_the_other_and_the_job_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "BLOCK_BYTES", 2**16)

    def job(out, die=False):
        own, blocks = FastSampler(LATTICE, SITE, "cpu", seed=1), iter(range(100))

        def corner(phi):
            if die and next(blocks) == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            return phi[:, 0, 0]

        return own.run(4000, out=out, resume=bool(out), measure=corner).series["corner"]

    survivor, killed = on_two_ranks(lambda rank: job(tmp_path, die=rank == 1))
    assert killed is None
    assert "another rank has stopped" in str(survivor)
    assert 2000 < load_run(tmp_path).n < 4000
    with pytest.raises(InputError, match="another number of ranks"):
        job(tmp_path)
    for resumed, unbroken in on_two_ranks(lambda _: (job(tmp_path), job(None))):
        assert np.array_equal(resumed, unbroken)


def test_bad_input_on_one_rank_is_raised_on_both(tmp_path):
    (tmp_path / "rank-0001").mkdir()
    (tmp_path / "rank-0001" / "thesis.tex").touch()
    errors = on_two_ranks(lambda _: FastSampler(LATTICE).run(640, "cluster", tmp_path))
    assert all(isinstance(error, InputError) and "thesis.tex" in str(error) for error in errors)
