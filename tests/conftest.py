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
