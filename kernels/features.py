"""The feature network of one time slice t ≥ 1: the stem and the four gated blocks, in one launch.

A program owns `group` whole samples, so every neighbour that it reads is one that it wrote, and a barrier between two
blocks is all the order that it needs. It takes ROWS rows at a time. Within a block, y, the hidden layer and the gate
stay in registers, and only the block's output goes to the scratch, for the next convolution. A WIDE hidden layer, of
several `chunks` of COLUMNS channels, does not fit the registers and passes through the scratch too.
"""

import triton
import triton.language as tl

from lacnf_fast.kernels.tiles import (
    FEATURES,
    PLANES,
    celu_product,
    convolve,
    gate,
    leaky_relu,
    neighbours,
    own_samples,
    per_channel,
    product,
    store_rows,
)


@triton.jit(do_not_specialize=["t", "samples", "group", "times", "length", "periodic", "chunks"])
def features(
    t: tl.int32,
    samples: tl.int32,
    group: tl.int32,
    times: tl.int32,
    length: tl.int32,
    periodic: tl.int32,
    chunks: tl.int32,
    p_fields: tl.tensor,  # [samples, times, length], of which slices 0 and t − 1 are read
    p_scratch: tl.tensor,  # [programs, PLANES, group · length, width]
    p_stem: tl.tensor,
    p_stem_bias: tl.tensor,
    p_block_conv: tl.tensor,
    p_block_scale: tl.tensor,
    p_block_shift: tl.tensor,
    p_block_skip: tl.tensor,
    p_block_hidden: tl.tensor,
    p_block_hidden_bias: tl.tensor,
    p_block_gate: tl.tensor,
    p_block_gate_bias: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
    HALF: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK_GATES: tl.constexpr,
) -> None:
    width = chunks * COLUMNS if WIDE else COLUMNS
    half = width // 2
    i_first, count = own_samples(samples, group)
    rows = count * length
    plane = (group * length).to(tl.int64) * width
    p_fields += i_first * times * length
    p_scratch += i_first * length * width * PLANES
    p_stem_bias += t.to(tl.int64) * 3 * width
    p_block_scale += t.to(tl.int64) * 4 * half
    p_block_shift += t.to(tl.int64) * 4 * half

    for i_row in range(0, rows, ROWS):
        o_row = i_row + tl.arange(0, ROWS)
        o_site, m_row = o_row % length, o_row < rows
        o_edge = tl.where(o_site == 0, 0, tl.where(o_site == length - 1, 2, 1))
        for i_out in tl.range(0, width, HALF, num_stages=1):
            b_h = tl.load(p_stem_bias + o_edge[:, None] * width + i_out + tl.arange(0, HALF)[None, :])
            for i_tap in tl.static_range(3):
                o_near, m_near = neighbours(o_site, i_tap - 1, length, periodic)
                p_first = p_fields + (o_row - o_site) * times + o_near
                b_before = tl.load(p_first + (t - 1) * length, mask=m_row & m_near, other=0.0)
                b_first = tl.load(p_first, mask=m_row & m_near, other=0.0)
                b_h += b_before[:, None] * per_channel(p_stem + i_tap * width + i_out, HALF)
                b_h += b_first[:, None] * per_channel(p_stem + (3 + i_tap) * width + i_out, HALF)
            store_rows(p_scratch + i_out, tl.where(b_h > 0, b_h, tl.exp(-tl.abs(b_h)) - 1.0), o_row, m_row, width)

    for i_block in range(4):
        tl.debug_barrier()
        p_input = p_scratch + i_block * plane
        p_output = p_scratch + tl.where(i_block == 3, FEATURES, i_block + 1) * plane
        p_hidden = p_scratch + (PLANES - 1) * plane
        for i_row in range(0, rows, ROWS):
            o_row = i_row + tl.arange(0, ROWS)
            o_site, m_row = o_row % length, o_row < rows
            o_start = o_row - o_site

            b_hidden = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
            for i_out in range(0, width, COLUMNS):
                b_hidden = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
                for i_y in range(0, half, HALF):
                    i_channel = i_block * half + i_y
                    b_y = tl.full((ROWS, HALF), 0.0, tl.float32)
                    p_matrix = p_block_conv + i_channel * 3 * width
                    b_y = convolve(b_y, p_input, p_matrix, o_start, o_site, m_row, length, periodic, width, 3, STEP)
                    b_y *= per_channel(p_block_scale + i_channel, HALF)
                    b_y += per_channel(p_block_shift + i_channel, HALF)
                    if i_block >= 2:
                        p_skip = p_scratch + (3 - i_block) * plane
                        p_matrix = p_block_skip + (i_channel - 2 * half) * width
                        b_y = convolve(b_y, p_skip, p_matrix, o_start, o_site, m_row, length, periodic, width, 1, STEP)
                    p_matrix = p_block_hidden + (i_block * width + i_out) * width + 2 * i_y * COLUMNS
                    b_hidden = celu_product(b_hidden, b_y, p_matrix)
                b_hidden = leaky_relu(b_hidden, p_block_hidden_bias + i_block * width + i_out)
                if WIDE:
                    store_rows(p_hidden + i_out, b_hidden, o_row, m_row, width)
            if WIDE:
                tl.debug_barrier()

            for i_out in range(0, width, BLOCK_GATES // 2):
                i_channel = 2 * (i_block * width + i_out)
                b_sum = tl.full((ROWS, BLOCK_GATES), 0.0, tl.float32)
                p_matrix = p_block_gate + i_channel * width
                if WIDE:
                    b_sum = convolve(
                        b_sum, p_hidden, p_matrix, o_start, o_site, m_row, length, periodic, width, 1, STEP
                    )
                else:
                    b_sum = product(b_sum, b_hidden, p_matrix)
                o_h = o_row[:, None] * width + i_out + tl.arange(0, BLOCK_GATES // 2)[None, :]
                b_residual = tl.load(p_input + o_h, mask=(m_row & (i_block < 3))[:, None], other=0.0)
                b_h = gate(b_sum, p_block_gate_bias + i_channel) + b_residual.to(tl.float32)
                store_rows(p_output + i_out, b_h, o_row, m_row, width)
