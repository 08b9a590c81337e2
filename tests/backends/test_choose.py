import pytest
import torch
from toys import lively_site_flow

from lacnf_fast import InputError, Lattice
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.storage.models import new_flow

LATTICE = Lattice(4, 5)


@pytest.mark.parametrize(("kind", "name"), [("site", "cpu"), ("slice", "cpu"), ("checkerboard", "reference")])
def test_auto_takes_the_fastest_that_applies(kind, name):
    assert make_backend(new_flow(kind, {}), LATTICE, device="cpu").name == name


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("site", {"backend": "triton"}, "does not run on"),
        ("checkerboard", {"backend": "cpu"}, "does not run on"),
        ("site", {"backend": "gpu"}, "must be one of"),
        ("site", {"precision": "bf16"}, "slice flow"),
        ("slice", {"precision": "bf16", "backend": "reference"}, "fast back end"),
        ("slice", {"precision": "bf16", "symmetrize": True}, "symmetrize"),
        ("site", {"device": "cuda:99"}, "device"),
        ("site", {"device": "meta"}, "device"),
        ("site", {"threads": 0}, "threads"),
    ],
)
def test_what_cannot_run_is_an_error(kind, options, cause):
    with pytest.raises(InputError, match=cause):
        make_backend(new_flow(kind, {}), LATTICE, **options)


def test_weights_must_be_finite():
    flow = lively_site_flow()
    flow.base.data[3] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        make_backend(flow, LATTICE)
