import json

import pytest
import torch
from oracles import DATA
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from lacnf_fast import InputError, Lattice
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import HEADER, KINDS, load_model, model_info, new_flow, save_model

SAMPLE = DATA / "model_format_1.safetensors"


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(kind, tmp_path):
    flow, path = new_flow(kind, {}, seed=3), tmp_path / "new folder" / "model.safetensors"
    save_model(flow, path, {"note": "λ"})
    assert digest(load_model(path)) == digest(flow) != digest(new_flow(kind, {}, seed=4))
    assert model_info(path) == {"note": "λ", "kind": kind, "config": json.loads(json.dumps(flow.config))}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", KINDS)
def test_fresh_weights_are_those_of_the_seed_and_leave_the_global_generator_alone(kind):
    state = torch.get_rng_state()
    flow = new_flow(kind, {}, seed=3)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(3)
    assert digest(type(flow)()) == digest(flow)


@pytest.mark.parametrize("sample", [SAMPLE, DATA / "site_format_1.safetensors"], ids=["slice", "site"])
def test_a_file_of_format_1_still_gives_its_density(sample):
    recorded = model_info(sample)
    found = load_model(sample).log_prob(Lattice(**recorded["lattice"]), torch.tensor(recorded["phi"]))
    assert found.tolist() == pytest.approx(recorded["log_q"], abs=1e-4)  # fp32 networks


def test_nan_weights_never_replace_a_file(tmp_path):
    flow, path = load_model(SAMPLE), tmp_path / "model.safetensors"
    save_model(flow, path)
    flow.realnvp.s_scale[0].data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        save_model(flow, path)
    assert digest(load_model(path)) == digest(load_model(SAMPLE))


def with_header(**changes):
    def write(path):
        with safe_open(SAMPLE, "pt") as file:
            header = json.loads(file.metadata()[HEADER])
        save_file(load_file(SAMPLE), path, {HEADER: json.dumps(header | changes)})

    return write


DAMAGE = {
    "missing": (lambda path: None, "no such file"),
    "truncated": (lambda path: path.write_bytes(SAMPLE.read_bytes()[:-9]), "truncated"),
    "overwritten bytes": (lambda path: path.write_bytes(SAMPLE.read_bytes()[:-4] + b"\0\0\0\1"), "checksum"),
    "foreign": (lambda path: save_file({"weight": torch.ones(2)}, path), "not a lacnf model"),
    "garbled header": (lambda path: save_file(load_file(SAMPLE), path, {HEADER: "{"}), "header"),
    "newer": (with_header(version=2, config=None), "newer"),
    "unknown kind": (with_header(kind="spline"), "unknown kind"),
    "unknown setting": (with_header(config={"colour": 1}), "colour"),
    "another size": (with_header(config={"depth": 2, "width": 4}), "shape"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_bad_file_is_named_with_its_cause(case, tmp_path):
    write, cause = DAMAGE[case]
    write(path := tmp_path / "model.safetensors")
    with pytest.raises(InputError) as raised:
        load_model(path)
    assert str(path) in str(raised.value) and cause in str(raised.value).replace(str(path), "")
