import json
import multiprocessing
import os
import resource
import shutil
import signal
import time
import tracemalloc

import numpy as np
import pytest
from oracles import DATA

from lacnf_fast import FastSampler, InputError, LacnfError, Lattice, load_run, native
from lacnf_fast.chains import runner
from lacnf_fast.storage.models import new_flow
from lacnf_fast.storage.run_writer import claim

LATTICE = Lattice.halved(4, m2=-4, g=48)
SITE = new_flow("site", {"ndim": 2})
FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def sampler(**options):
    return FastSampler(LATTICE, **{"model": SITE, "backend": "cpu", "seed": 1, "threads": 1} | options)


def begins(whole, part):
    """Whether `part` is, bit for bit, the beginning of `whole`."""
    whole, (part,) = whole.replicas[0], part.replicas
    return part.record.keys() == whole.record.keys() and all(
        np.array_equal(column, whole.record[name][: part.steps]) for name, column in part.record.items()
    )


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def stored(tmp_path):
    sampler().run(300, out=tmp_path / "run", keep_fields=True)
    return tmp_path / "run"


@pytest.mark.parametrize("method", ["flow", "cluster", "hmc", "metropolis"])
def test_a_finished_run_is_extended_from_its_record_alone(method, tmp_path):
    own = {"row/0": lambda phi: phi[:, 0]}
    unbroken = sampler().run(6400, method, keep_fields=True, measure=own)
    sampler().run(640, method, tmp_path, keep_fields=True, measure=own)
    run = FastSampler(LATTICE).run(6400, out=tmp_path, measure=own, resume=True)
    for found in (run, load_run(tmp_path), FastSampler(LATTICE).run(64, out=tmp_path, resume=True)):
        assert (found.n, found.method, found.seed, found.lattice) == (6400, method, 1, LATTICE)
        assert begins(unbroken, found)
        assert found.checks == unbroken.checks
    assert np.array_equal(np.load(tmp_path / "fields.npy").swapaxes(0, 1), unbroken.fields)


@pytest.mark.parametrize(("method", "kills"), [("flow", 50), ("hmc", 10)])
def test_kills_at_random_moments_lose_no_finished_block(method, kills, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "BLOCK_BYTES", 2**14)
    own, out, sizes = sampler(), tmp_path / "run", FORK.RawArray("q", 1000)  # of the blocks that the child has made
    options = {"keep_fields": True, "measure": lambda phi: phi[:, 0, 0]}
    sampler().run(64, method, tmp_path / "warm-up")

    def write():
        blocks = iter(range(len(sizes)))

        def measure(phi):
            sizes[next(blocks)] = len(phi)
            return phi[:, 0, 0]

        own.run(10**7, method, out, keep_fields=True, resume=True, measure=measure)

    def finished():
        if not (out / "run.json").exists() or not json.loads((out / "run.json").read_text())["steps"]:
            return 0
        run = load_run(out)
        assert len(np.load(out / "sums.npy")) * run.chains >= run.n
        return run.n

    random, kept = np.random.default_rng(1), 0
    for blocks, pause in zip(random.integers(0, 5, kills), random.uniform(0, 0.01, kills), strict=True):
        sizes[:] = [0] * len(sizes)
        (child := FORK.Process(target=write, daemon=True)).start()
        while blocks and not sizes[blocks - 1] and child.is_alive():
            time.sleep(0.002)
        live = finished()  # read while it is written
        time.sleep(pause)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        safe = kept + sum(list(filter(None, sizes))[:-2])  # one block is being made, and one being written
        kept = finished()
        assert kept >= max(live, safe)
    assert kept > 0
    resumed = sampler().run(kept + 640, method, out, resume=True, **options)
    assert begins(sampler().run(resumed.n, method, **options), resumed)
    assert not list(out.glob(".*.tmp"))


def test_a_full_disk_keeps_the_finished_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "BLOCK_BYTES", 2**16)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    receive, send = FORK.Pipe(duplex=False)

    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        with pytest.raises(LacnfError) as raised:
            sampler().run(20_000, out=tmp_path)
        send.send(str(raised.value))

    (child := FORK.Process(target=write)).start()
    child.join()
    assert child.exitcode == 0
    assert f"its first {load_run(tmp_path).n} steps are safe" in receive.recv()
    assert begins(sampler().run(20_000), sampler().run(20_000, out=tmp_path, resume=True))


def test_a_run_resumed_on_another_cpu_or_back_end_records_the_change(stored, monkeypatch):
    monkeypatch.setenv("LACNF_ISA", native.instruction_sets()[0])
    sampler().run(600, out=stored, resume=True)
    run = sampler(backend="reference").run(900, out=stored, resume=True)
    sessions = [(s["first_step"], s["backend"], s["instruction_set"]) for s in run.info["sessions"]]
    best, baseline = native.instruction_sets()[-1], native.instruction_sets()[0]
    assert sessions == [(0, "cpu", best), (300, "cpu", baseline), (600, "reference", baseline)]
    np.testing.assert_allclose(run.series["phi2"], sampler().run(900).series["phi2"], rtol=1e-4)  # fp32


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda out: sampler().run(600, out=out), "already holds a run"),
        (lambda out: sampler(seed=2).run(600, out=out, resume=True), "seed 1"),
        (lambda out: sampler().run(600, "hmc", out=out, resume=True), "the flow method"),
        (lambda out: sampler(symmetrize=True).run(600, out=out, resume=True), "no symmetrization"),
        (lambda out: sampler(model=new_flow("site", {"ndim": 2}, 5)).run(600, out=out, resume=True), "other weights"),
        (lambda out: FastSampler(LATTICE.standard).run(600, out=out, resume=True), "the lattice 4x4"),
        (lambda out: sampler().run(600, out=out, resume=True, measure=lambda phi: phi), "same measure"),
        (lambda out: sampler().run(10**12, out=out, resume=True), "GiB"),
        (lambda out: sampler().run(600, out=out.parent, resume=True), "other files"),
        (lambda out: sampler().run(600, out=out / "sums.npy"), "cannot hold a run"),
    ],
)
def test_nothing_is_overwritten_unasked(stored, call, cause):
    before = contents(stored)
    with pytest.raises(InputError, match=cause):
        call(stored)
    assert contents(stored) == before
    assert os.listdir(stored.parent) == ["run"]


def test_a_second_writer_is_refused(stored):
    with claim(stored, resume=True), pytest.raises(InputError, match="being written by another run"):
        sampler().run(600, out=stored, resume=True)


def test_a_directory_with_no_finished_block_starts_afresh(tmp_path):
    with pytest.raises(ZeroDivisionError):
        sampler(seed=9).run(300, "hmc", tmp_path, measure=lambda phi: 1 / 0)
    with pytest.raises(InputError, match="no finished block"):
        load_run(tmp_path)
    assert begins(sampler().run(300), sampler().run(300, out=tmp_path, resume=True))


def edited(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def flipped(content):
    return content[:500] + bytes([content[500] ^ 1]) + content[501:]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("run.json", lambda content: content[:100], "damaged"),
        ("run.json", lambda content: b"[1, 2]", "not the record"),
        ("run.json", edited(version=3), "newer"),
        ("run.json", edited(steps=-1), "steps"),
        ("run.json", edited(columns={}), "sums"),
        ("run.json", edited(parameters=None), "parameters"),
        ("run.json", edited(lattice={"shape": [5, 5], "lam": 1}), "do not fit"),
        ("sums.npy", lambda content: content[:-8], "truncated"),
        ("sums.npy", lambda content: b"", "damaged"),
        ("slices.npy", lambda content: content.replace(b"<f4", b"<f8"), "float64"),
        ("log_w.npy", flipped, "checksum"),
        ("fields.npy", flipped, "checksum"),
        ("accepted.npy", None, "cannot be read"),
        ("probe.npz", flipped, "damaged"),
        ("probe.npz", None, "cannot be read"),
        ("state-300.npz", lambda content: content[:-30], "damaged"),
        ("model.safetensors", lambda content: content[:-30], "truncated"),
    ],
)
def test_damage_is_named_with_its_file(stored, name, damage, cause):
    (stored / name).write_bytes(damage((stored / name).read_bytes())) if damage else (stored / name).unlink()
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load_run(stored)
        sampler().run(600, out=stored, resume=True)


def test_what_is_no_run_is_refused(tmp_path):
    for path, cause in ((tmp_path, "no run.json"), (tmp_path / "absent", "no such directory"), (3, "must be a path")):
        with pytest.raises(InputError, match=cause):
            load_run(path)


def test_memory_does_not_grow_with_a_stored_run(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "BLOCK_BYTES", 2**20)

    def peak(n):
        tracemalloc.start()
        assert sampler().run(n, "cluster", tmp_path / str(n)).as_dict()["sound"]
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(500_000)[0] < 1.2 * peak(100_000)[0]  # the record alone grows by 20 MB


@pytest.mark.parametrize(("version", "resampled"), [(1, False), (2, True)])
def test_a_run_stored_in_each_format_is_read_and_resumed(version, resampled, tmp_path):
    out = shutil.copytree(DATA / f"run-format-{version}", tmp_path / "run")
    run = load_run(out)
    assert (run.n, run.method, run.fields.shape) == (128, "flow", (1, 128, 4, 4))
    assert run.series["phi2"] == pytest.approx(np.square(run.fields).mean((2, 3)), rel=1e-5)  # fp32
    resumed = FastSampler(run.lattice).run(200, out=out, resume=True)
    assert begins(resumed, run)
    assert (resumed.info["version"], resumed.resampled, run.resampled) == (version, resampled, resampled)
