import numpy as np
import pytest
import torch
from oracles import DATA

from lacnf_fast import Lattice, streams
from lacnf_fast.flows import batch_norm
from lacnf_fast.flows.load import as_flow
from lacnf_fast.storage.models import new_flow

CHECKPOINT = DATA / "author" / "slice_depth6_width24.pth"
L6, L3 = Lattice(6, 5.3), Lattice(3, 5.0)
PHI = torch.from_numpy(np.load(CHECKPOINT.with_suffix(".npz"))["phi_L6"])


@pytest.fixture
def flow():
    return as_flow(CHECKPOINT)[1].requires_grad_(False)


@pytest.fixture
def tiny():
    return new_flow("slice", {"depth": 1, "width": 2, "batch_norm": True})


def test_frozen_statistics_give_a_density(flow):
    scale, shift = flow.normalization(L6)
    assert not scale[0].any() and scale[1:].all()
    assert torch.equal(shift[0], torch.stack([layer.bias for layer in flow.batch_statistics().layers]))
    singly = torch.cat([flow.log_prob(L6, field[None]) for field in PHI[:4]])
    torch.testing.assert_close(singly, flow.log_prob(L6, PHI)[:4], rtol=0, atol=1e-4)  # fp32 networks
    # The author's way fails the same comparison.
    pair, whole = (flow.log_prob(L6, fields, flow.batch_statistics())[:2] for fields in (PHI[:2], PHI))
    assert (pair - whole).abs().max() > 0.1


def test_they_follow_the_coupling_and_the_weights(tiny):
    before = tiny.normalization(L3)[1]
    assert torch.equal(before, tiny.normalization(L3)[1])
    assert not torch.equal(before, tiny.normalization(Lattice(3, 5.1))[1])
    tiny.realnvp.s_scale[0].data += 1
    assert not torch.equal(before, tiny.normalization(L3)[1])


def test_they_are_those_of_a_large_batch_as_those_of_as_many_random_draws_are_not(flow):
    def log_q(n, key):
        """Of PHI, under the statistics of n random draws."""
        statistics = flow.batch_statistics()
        flow.transform(L6, torch.from_numpy(streams.normal(key, 0, n, L6.shape)), statistics)
        moments = statistics.measured().unbind(2)
        columns = [batch_norm._affine(*pair, 0) for pair in zip(statistics.layers, moments, strict=True)]
        return flow.log_prob(L6, PHI, batch_norm.Table(*(torch.stack(part, 1) for part in zip(*columns, strict=True))))

    expected = log_q(4000, 0)
    # The large batch's own error is about 0.003. A variance of 0.01 in log w costs 0.2 points of acceptance.
    assert (flow.log_prob(L6, PHI) - expected).var() < 0.01 < (log_q(batch_norm.DRAWS, 1) - expected).var()


def test_the_noise_of_a_large_lattice_is_normal_and_no_two_sites_share_it():
    noise = batch_norm.even_noise(256, (40, 60)).flatten(1)
    assert noise.mean(0).abs().max() < 0.02 and (noise.std(0) - 1).abs().max() < 0.06  # one point in each 1/256
    same_point = (noise[:, :1024] * noise[:, 1024:2048]).mean(0)
    assert same_point.abs().max() < 0.3  # 5σ


@pytest.mark.parametrize("fate", ["kept", "truncated", "a flipped byte", "another name's", "unwritable"])
def test_a_later_process_measures_again_only_if_the_cache_fails(fate, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("LACNF_CACHE", str(cache := tmp_path / "cache"))
    if fate == "unwritable":
        cache.touch()
    batch_norm._remembered.cache_clear()
    expected = tiny.normalization(L3)
    for path in cache.rglob("*.npz"):
        content = bytearray(path.read_bytes())
        content[content.index(b"PK\1\2") - 1] ^= fate == "a flipped byte"  # the last of the last variance
        path.write_bytes(content[:-30] if fate == "truncated" else content)
        if fate == "another name's":
            np.savez(path, name="another", moments=np.ones((2, 3, 4, 1)))

    measured, calls = batch_norm._measured, []
    monkeypatch.setattr(batch_norm, "_measured", lambda *arguments: calls.append(1) or measured(*arguments))
    batch_norm._remembered.cache_clear()
    with torch.inference_mode():
        torch.testing.assert_close(tiny.normalization(L3), expected, rtol=0, atol=0)
    tiny.normalization(L3)[0].sum().backward()
    assert len(calls) == (fate != "kept")
