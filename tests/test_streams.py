import numpy as np
import pytest
from scipy import stats

from lacnf_fast import InputError, Lattice, native, streams


def philox(key, counter):
    """Philox4x32-10 in Python integers."""
    (a, b, c, d), k0, k1 = counter, key % 2**32, key >> 32
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def test_the_oracle_gives_the_published_philox_vector():
    assert philox(0, (0, 0, 0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def test_noise_is_box_muller_on_philox_past_32_bits(isa):
    key, first = 0xFEDCBA9876543210, 2**32 - 2
    samples = [(i % 2**32, i >> 32) for i in range(first, first + 4)]
    words = np.array([[philox(key, (*sample, quad, 0)) for quad in range(19)] for sample in samples], np.uint32)
    radial, angular = words[..., ::2], words[..., 1::2].astype(np.int32)
    radius = np.sqrt(-2 * np.log(((radial >> 1) | 1).astype(np.float32).astype(float) / 2**31))
    pairs = np.where(radial & 1, -radius, radius) * np.exp(0.5j * np.pi * angular / 2**31)
    expected = np.ascontiguousarray(pairs).view(float).reshape(4, -1)[:, :75]
    np.testing.assert_allclose(streams.normal(key, first, 4, (75,)), expected, atol=2e-6, rtol=0)  # a few fp32 ulps
    np.testing.assert_allclose(streams.uniform(key, first, 4), words[:, 0, 0] / 2**32, atol=2**-32, rtol=0)


@pytest.mark.parametrize(("width", "normal"), [(1.0, True), (1.02, False)])
def test_noise_is_normal_and_slightly_wider_noise_is_not(width, normal):
    noise = width * streams.normal(1, 0, 1000, (20, 25)).ravel()
    assert (stats.kstest(noise, "norm").pvalue > 1e-3) == normal


def test_keys_differ_by_seed_lattice_replica_and_purpose():
    lattice = Lattice(8, lam=5)
    variants = [(1, lattice), (2, lattice), (1, Lattice(8, lam=6)), (1, lattice, 1)]
    assert len({streams.Streams(*variant).key(purpose) for variant in variants for purpose in "ab"}) == 8


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("LACNF_ISA", "mmx")
    with pytest.raises(InputError, match="LACNF_ISA"):
        native.instruction_set()
