from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast.flows.layers import MAX_WIDTH
from lacnf_fast.kernels.tiling import TILINGS, tiling_for
from lacnf_fast.lattice import MAX_SITES


def test_every_width_is_a_whole_number_of_tiles():
    for precision in TILINGS:
        for width in range(2, MAX_WIDTH + 1, 2):
            tiling = tiling_for(width, precision)
            padded = tiling.padded(width)
            assert width <= padded and (tiling.wide or padded == tiling.columns)
            assert not any(padded % size for size in (2 * tiling.half, tiling.step, tiling.gate_step))
            assert not any(2 * padded % size for size in (tiling.block_gates, tiling.gates))


@given(st.integers(2, 100) | st.integers(2, MAX_SITES // 2), st.integers(1, 10**6), st.integers(1, 200))
def test_a_programs_offsets_fit_32_bits(length, samples, multiprocessors):
    group = tiling_for(MAX_WIDTH, "bf16").group(length, samples, multiprocessors)
    assert 1 <= group <= samples
    assert group * length * max(MAX_WIDTH, MAX_SITES // length) < 2**31


def test_large_batches_fill_the_tiles_and_small_ones_spread_out():
    tiling = tiling_for(128, "bf16")
    assert tiling.group(16, 2500, 132) * 8 >= 0.85 * tiling.rows
    assert tiling.group(16, 64, 132) * 16 == tiling.rows
