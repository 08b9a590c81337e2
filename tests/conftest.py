import signal
from functools import partial

import pytest
from hypothesis import settings

from lacnf_fast import native

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=native.instruction_sets())
def isa(request, monkeypatch):
    """Runs a test on every instruction set that this CPU has."""
    monkeypatch.setenv("LACNF_ISA", request.param)
    return request.param


@pytest.fixture
def ctrl_c():
    """`ctrl_c(seconds)` interrupts the test that much later. It uses an alarm, as background jobs ignore SIGINT."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield partial(signal.setitimer, signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
