"""Fields as people really save them."""

import pickle
from argparse import Namespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import InputError, Lattice, Run
from lacnf_fast.storage.foreign import read_fields

# As many fields as sites, so that a vector of log q has the size of one field; and values that every float type holds.
SHAPE = (3, 4)
FIELDS = (np.random.default_rng(0).integers(-64, 64, (12, *SHAPE)) / 32).astype(np.float32)
TENSOR, LOG_Q = torch.from_numpy(FIELDS), np.linspace(0, 1, 12)


def appended(path, arrays):
    with path.open("wb") as file:
        for array in arrays:
            np.save(file, array)


def npy(array):
    return ".npy", lambda path: appended(path, [array])


def npz(*unnamed, **named):
    return ".npz", lambda path: np.savez_compressed(path, *unnamed, **named)


def pt(content, suffix=".pt", **options):
    return suffix, lambda path: torch.save(content, path, **options)


def saved(directory, suffix, save):
    save(path := directory / f"my fields{suffix}")
    return path


WHOLE = {
    "plain": npy(FIELDS),
    "half": npy(FIELDS.astype(np.float16)),
    "long double": npy(FIELDS.astype(np.longdouble)),
    "big-endian": npy(FIELDS.astype(">f8")),
    "Fortran order": npy(np.asfortranarray(FIELDS)),
    "channel first": npy(FIELDS[:, None]),
    "channel last": npy(FIELDS[..., None]),
    "upper case": (".NPY", npy(FIELDS)[1]),
    "unnamed": npz(FIELDS),
    "unnamed with others": npz(FIELDS, LOG_Q, LOG_Q),
    "with settings": npz(cfgs=FIELDS, logq=LOG_Q, lam=5.0, name="run", settings={"L": 3}, mask=FIELDS > 0),
    "tensor": pt(TENSOR, ".pth"),
    "bfloat16": pt(TENSOR.bfloat16()),
    "with a gradient": pt(torch.nn.Parameter(TENSOR[:, None].double())),
    "a strided view": pt(TENSOR.mT.contiguous().mT),
    "pair": pt((TENSOR, torch.from_numpy(LOG_Q))),
    "pair in a list": pt([TENSOR, torch.from_numpy(LOG_Q)]),
    "nested": pt({"lam": np.float64(5), "history": {"x": FIELDS, "accepted": [True, False]}, "losses": []}),
}
IN_PIECES = {
    "flattened": npy(FIELDS.reshape(12, -1)),
    "appended fields": (".npy", lambda path: appended(path, FIELDS)),
    "appended batches": (".npy", lambda path: appended(path, [FIELDS[:5], FIELDS[5:]])),
    "an entry for each field": npz(*FIELDS),
    "list of fields": pt(list(TENSOR)),
    "lists of fields and of log q": pt({"x": list(TENSOR), "logq": list(torch.from_numpy(LOG_Q))}),
    "list of batches": pt(list(TENSOR[:, None].split(5))),
}
BAD = {
    "integers": (npy(FIELDS.astype(int)), "no real floats.*int64"),
    "complex": (npz(phi=FIELDS + 0j), "no real floats.*complex"),
    "no fields": (npy(FIELDS[:0]), "no real floats"),
    "time last": (npy(FIELDS.swapaxes(1, 2)), r"shape \[n, 3, 4\].*\[12, 4, 3\]"),
    "chains and steps": (npy(FIELDS.reshape(2, 6, *SHAPE)), r"\[2, 6, 3, 4\]"),
    "two candidates": (npz(phi=FIELDS, noise=FIELDS), "'phi'.*'noise'.*--key"),
    "a pickled dict": (npy({"phi": FIELDS}), "pickled objects"),
    "a pickled object": (pt({"phi": TENSOR, "args": Namespace()}), "pickled objects"),
    "a pickle from before PyTorch 1.6": (pt(TENSOR, _use_new_zipfile_serialization=False), "pickled objects"),
    "text": ((".npy", lambda path: np.savetxt(path, LOG_Q)), "not a .npy file"),
    "empty": ((".npz", lambda path: path.touch()), "not a .npz file"),
    "another format": ((".h5", lambda path: path.touch()), "neither"),
    "missing": ((".pt", lambda path: None), "cannot be read"),
}


@pytest.mark.parametrize("name", WHOLE | IN_PIECES)
def test_every_form_reads_like_the_plain_one(tmp_path, name):
    path, lattice = saved(tmp_path, *(WHOLE | IN_PIECES)[name]), Lattice(SHAPE, lam=1)
    for shape in (SHAPE, None) if name in WHOLE else (SHAPE,):
        np.testing.assert_array_equal(fields := read_fields(path, shape), FIELDS)
        np.testing.assert_array_equal(*(Run.from_fields(lattice, f).series["energy"] for f in (fields, FIELDS)))


@pytest.mark.parametrize("name", BAD)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name):
    form, cause = BAD[name]
    with pytest.raises(InputError, match=f"my fields.*{cause}"):
        read_fields(saved(tmp_path, *form), SHAPE)


def test_a_key_picks_among_arrays(tmp_path):
    path = saved(tmp_path, *pt({"flow": {"phi": TENSOR}, "hmc": {"phi": -TENSOR}}))
    np.testing.assert_array_equal(read_fields(path, key="hmc.phi"), -FIELDS)
    with pytest.raises(InputError, match=r"no array named 'phi'.*'flow\.phi'"):
        read_fields(path, key="phi")


@given(st.sampled_from(["plain", "with settings", "tensor"]), st.floats(0, 0.999))
def test_a_truncated_file_is_refused(tmp_path_factory, name, share):
    path = saved(tmp_path_factory.mktemp("cut"), *WHOLE[name])
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="my fields"):
        read_fields(path, SHAPE)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt"])
def test_pickled_code_does_not_run(tmp_path, suffix):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    form = {".npy": npy(np.array([Touch()])), ".npz": npz(phi=np.array([Touch()])), ".pt": pt(Touch())}[suffix]
    with pytest.raises(InputError):
        read_fields(saved(tmp_path, *form))
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickle.dumps(Touch())).close()
    assert (tmp_path / "ran").exists()
