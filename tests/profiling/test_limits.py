import torch

from lacnf_fast import _slice
from lacnf_fast.profiling import limits


def test_fastest_takes_the_shortest_call_and_stops_in_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(limits, "perf_counter", lambda: clock[0])
    durations = iter([3, 1, 2, 5, 0.5])

    def work():
        clock[0] += next(durations)

    assert limits.fastest(work, 7) == 1
    assert next(durations) == 0.5


def test_the_peak_counts_two_operations_per_lane_thread_and_round(isa, monkeypatch):
    monkeypatch.setattr(limits, "fastest", lambda work, seconds: 1.0)
    monkeypatch.setattr(limits, "SPIN_ROUNDS", 10)
    accumulators = limits.cpu_peak("fp32", 3) / (2 * _slice.lanes(isa) * 3 * 10)
    assert accumulators in (12, 16)
    assert limits.matmul_peak("bf16", torch.device("cpu"), size=8) == 2 * 8**3
