import io
import os
import zipfile

import numpy as np
import pytest
import torch
from oracles import DATA

from lacnf_fast import InputError, pretrained
from lacnf_fast.flows.load import as_flow
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import model_info

CHECKPOINT = DATA / "author" / "slice_depth6_width24.pth"
STATE = torch.load(CHECKPOINT)


def saved(content, **options):
    file = io.BytesIO()
    torch.save(content, file, **options)
    return file.getvalue()


def as_if_from_a_gpu(content):
    """The archive that the same tensors give on a GPU: only the name of their device differs."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("data.pkl"):
                assert b"X\x03\x00\x00\x00cpu" in data
                data = data.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
            archive.writestr(name, data)
    return file.getvalue()


GOOD = {
    "CUDA tensors": lambda: as_if_from_a_gpu(saved(STATE)),
    "DataParallel": lambda: saved({f"module.{name}": value for name, value in STATE.items()}),
    "compiled": lambda: saved({f"_orig_mod.module.{name}": value for name, value in STATE.items()}),
    "beside NumPy scalars": lambda: saved({"net": STATE, "loss": np.float64(1), "epoch": np.int64(3), "x": np.ones(2)}),
    "a NumPy weight": lambda: saved(STATE | {"realnvp.s_scale.0": np.float32(STATE["realnvp.s_scale.0"].item())}),
    "float64": lambda: saved({name: value.double() for name, value in STATE.items()}),
}
BAD = {
    "truncated": (lambda: CHECKPOINT.read_bytes()[:5000], "truncated"),
    "old format": (lambda: saved(STATE, _use_new_zipfile_serialization=False), "before 1.6"),
    "empty": (lambda: b"", "not a model file"),
    "text": (lambda: b"version https://git-lfs.github.com/spec/v1\n", "not a model file"),
    "foreign": (lambda: saved(torch.nn.Linear(2, 2).state_dict()), "neither a slice flow"),
    "a tensor": (lambda: saved(torch.ones(3)), "neither a slice flow"),
    "a whole module": (lambda: saved(torch.nn.Linear(2, 2)), "state_dict"),
    "two models": (lambda: saved({"net": STATE, "average": STATE}), "2 models"),
    "a layer short": (lambda: saved({k: v for k, v in STATE.items() if k != "nets.2.conv.bias"}), "nets.2.conv.bias"),
    "a layer more": (lambda: saved(STATE | {"head.bias": torch.ones(1)}), "head.bias"),
    "wrong shape": (lambda: saved(STATE | {"nets.1.conv.bias": torch.ones(5)}), "shape"),
    "NaN": (lambda: saved(STATE | {"realnvp.s_scale.1": torch.tensor(np.nan)}), "NaN"),
}


@pytest.mark.parametrize("case", GOOD)
def test_checkpoints_load_as_users_save_them(case, tmp_path):
    (path := tmp_path / "net.pt").write_bytes(GOOD[case]())
    label, flow = as_flow(path)
    assert (label, flow.config) == (str(path), {"depth": 6, "width": 24, "batch_norm": True})
    assert digest(flow) == digest(as_flow(STATE)[1])


@pytest.mark.parametrize("case", BAD)
def test_a_bad_checkpoint_is_named_with_its_cause(case, tmp_path):
    content, cause = BAD[case]
    (path := tmp_path / "net.pth").write_bytes(content())
    with pytest.raises(InputError, match=cause) as raised:
        as_flow(path)
    assert str(path) in str(raised.value) and "\n" not in str(raised.value)


def test_pickled_code_is_not_run(tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(STATE | {"extra": MakesDirectory()}, tmp_path / "net.pth")
    with pytest.raises(InputError, match="pickled"):
        as_flow(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


def test_modules_load_without_touching_the_global_generator():
    flow = as_flow(STATE)[1]
    before = torch.get_rng_state()
    assert as_flow(flow)[1] is flow
    assert digest(as_flow(torch.nn.DataParallel(flow))[1]) == digest(flow)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("model", "cause"), [("slcie", "shipped model .*slice"), (3, "not int"), (DATA, "directory")])
def test_what_is_no_model(model, cause):
    with pytest.raises(InputError, match=cause):
        as_flow(model)


@pytest.mark.parametrize("name", pretrained.names())
def test_a_shipped_model_says_how_it_was_made(name):
    info = model_info(pretrained.path(name))
    assert as_flow(name)[1].kind == info["kind"]
    assert info["command"].startswith("lacnf train ") and info["cpu_seconds"] > 0 and info["lattices"]
