import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import Estimate


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (6.7944, 0.031, "6.79(3)"),
        (6.7944, 0.014, "6.794(14)"),
        (6.7944, 0.097, "6.79(10)"),
        (-0.0000159, 0.0003, "0.0000(3)"),
        (284.4, 54, "284(54)"),
        (1.234e-7, 3e-9, "1.23(3)e-7"),
        (1.234e9, 3e7, "1.23(3)e9"),
        (2.5, 0, "2.5"),
        (np.nan, np.nan, "undefined"),
    ],
)
def test_an_estimate_prints_with_its_error(value, error, text):
    assert str(Estimate(value, error)) == f"{Estimate(value, error)}" == text


@given(st.floats(-1e12, 1e12), st.floats(-9, 2))
def test_the_text_gives_back_the_value_and_the_error(value, log_error):
    error = max(abs(value), 1e-12) * 10**log_error
    mantissa, digits, exponent = re.fullmatch(r"(.+)\((\d+)\)(?:e(.+))?", str(Estimate(value, error))).groups("0")
    unit = 10.0 ** (int(exponent) - len(mantissa.partition(".")[2]))
    assert int(digits) * unit == pytest.approx(error, rel=0.21)  # 2.49 rounds to 2
    assert float(mantissa) * 10.0 ** int(exponent) == pytest.approx(value, abs=error / 2)


def test_arrays_are_indexed_printed_and_saved():
    found = Estimate(np.array([1.0, np.nan]), np.array([0.03, np.nan]), 0.5)
    assert (str(found), found[0].value, f"{found[0]:.1f}|{found[0]:>8}") == ("[1.00(3) undefined]", 1, "1.0| 1.00(3)")
    assert json.loads(json.dumps(found.as_dict(), allow_nan=False))["value"] == [1, None]
