"""What the GPU back ends share, on a stand-in for a device."""

from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest
import torch
from gpu_checks import CPU, KEY, assert_close, drawn, reference_draws, slice_flow
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import Lattice
from lacnf_fast.backends import gpu
from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.cpu_slice import CpuSliceBackend
from lacnf_fast.errors import InputError, LacnfError

LATTICE, FLOW = Lattice(6, lam=5.1), slice_flow(2, 8)


class StandIn(gpu.GpuBackend):
    name, batch, batch_without_fields = "stand-in", 4, 4

    def __init__(self, fault=None):
        super().__init__(LATTICE, CPU)
        self.engine, self.fault, self.log = CpuSliceBackend(FLOW, LATTICE), fault, []

    def propose(self, key, first, n, fields):
        self.log.append("compute")
        out = Draws.empty(LATTICE, n, fields)
        self.engine.draw(key, first % 2**32 if self.fault == "the fields" else first, out)
        made = {name: torch.from_numpy(array) for name, array in vars(out).items() if array is not None}
        spoilt = {"log q": "log_q", "the action's sums": "sums", "the slice sums": "slices", "nan": "log_q"}
        if self.fault in spoilt:
            made[spoilt[self.fault]][-1] += torch.nan if self.fault == "nan" else 0.02
        return made

    def density(self, phi):
        return self.engine.log_prob(phi) + 0.02 * (self.fault == "log_prob")


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(gpu, "_checked", set())


def test_the_self_check_passes_a_right_back_end_and_runs_once():
    first, second = StandIn(), StandIn()
    gpu.self_check(first, FLOW)
    gpu.self_check(second, FLOW)
    assert first.log and not second.log


@pytest.mark.parametrize("fault", ["log q", "log_prob", "the action's sums", "the slice sums", "the fields", "nan"])
def test_the_self_check_raises_every_time_on_a_wrong_one(fault):
    for _ in range(2):
        with pytest.raises(LacnfError, match=f"disagrees with the reference.*{fault}"):
            gpu.self_check(StandIn(fault), FLOW)


def test_a_batch_comes_back_after_its_own_event_and_after_the_next_is_queued(monkeypatch):
    backend, events = StandIn(), iter(range(3))
    streams = SimpleNamespace(
        current_stream=lambda device: SimpleNamespace(record_event=lambda: next(events)),
        Stream=lambda priority: SimpleNamespace(wait_event=backend.log.append),
        stream=nullcontext,
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: streams)
    assert_close(vars(drawn(backend, 9)), reference_draws(FLOW, LATTICE, 9))
    assert backend.log == ["compute", "compute", 0, "compute", 1, 2]


def test_a_reader_computes_whole_batches_ahead_and_none_past_its_stop():
    backend, out, expected = StandIn(), Draws.empty(LATTICE, 14), drawn(StandIn(), 14, 0, fields=False)
    read, computed = backend.reader(KEY, 10), []
    for start, stop in [(0, 1), (1, 3), (2, 5), (5, 10), (10, 14)]:
        read(start, out[start:stop])
        computed.append(len(backend.log))
    assert computed == [2, 2, 3, 3, 4]
    assert_close(vars(out), expected, tolerance=0)


@given(st.integers(0, 20), st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9), st.booleans()), max_size=6))
def test_a_reader_gives_the_right_samples_in_any_order(stop, calls):
    backend = StandIn()
    read = backend.reader(KEY, stop)
    for first, n, fields in calls:
        read(first, out := Draws.empty(LATTICE, n, fields))
        assert_close(vars(out), drawn(backend.engine, n, first), tolerance=0)


def test_batches_shrink_to_the_free_memory(monkeypatch):
    backend = StandIn()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8000))
    assert [backend.fitting(100, size) for size in (1, 100, 8000)] == [100, 10, 1]
    with pytest.raises(InputError, match="one sample of this model"):
        backend.fitting(100, 8001)


@pytest.mark.parametrize(
    ("installed", "capability", "cuda", "triton"),
    [
        (False, (9, 0), "without a CUDA toolkit", "not installed"),
        (True, None, "no CUDA device", None),
        (True, (7, 0), "7.0, and 7.5 is needed", "7.0, and 8.0 is needed"),
        (True, (7, 5), None, "7.5, and 8.0 is needed"),
        (True, (12, 0), None, None),
    ],
)
def test_missing_says_what_is_missing(monkeypatch, installed, capability, cuda, triton):
    monkeypatch.setattr(gpu, "find_spec", lambda name: installed or None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    for name, reason in {"cuda": cuda, "triton": triton}.items():
        assert gpu.missing(name) is None if reason is None else reason in gpu.missing(name)
