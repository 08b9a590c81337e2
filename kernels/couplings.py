"""All the couplings of one time slice, in either direction, in one launch.

A program owns the same `group` whole samples as in `features`, and takes each coupling in two passes:

1. At every site, ROWS at a time: y and the hidden layer of the s net and of the t net, in registers. The hidden layers
   go to planes 0 and 1 of the scratch, since the next convolution reads its neighbours.
2. At the updated sites only: that convolution, GATES outputs at a time, the gate and the output layer in registers,
   and then the affine update and the log-determinant, in float32 and float64 whatever the products' precision.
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
    store_rows,
)


@triton.jit(do_not_specialize=["t", "samples", "group", "times", "length", "periodic", "chunks", "depth", "inverse"])
def couplings(
    t: tl.int32,
    samples: tl.int32,
    group: tl.int32,
    times: tl.int32,
    length: tl.int32,
    periodic: tl.int32,
    chunks: tl.int32,
    depth: tl.int32,
    inverse: tl.int32,
    p_x: tl.tensor,  # [samples, times, length]: slice t turns from noise into fields, or back
    p_log_det: tl.tensor,  # float64 [samples, length]: gains log |∂fields/∂noise| in both directions
    p_scratch: tl.tensor,  # as `features` left it; not read at t = 0
    p_first_features: tl.tensor,
    p_projection: tl.tensor,
    p_projection_bias: tl.tensor,
    p_net_conv: tl.tensor,
    p_net_hidden: tl.tensor,
    p_net_hidden_bias: tl.tensor,
    p_net_gate: tl.tensor,
    p_net_gate_bias: tl.tensor,
    p_net_out: tl.tensor,
    p_net_out_bias: tl.tensor,
    p_s_scale: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDE: tl.constexpr,
    HALF: tl.constexpr,
    STEP: tl.constexpr,
    GATES: tl.constexpr,
    GATE_STEP: tl.constexpr,
) -> None:
    width = chunks * COLUMNS if WIDE else COLUMNS
    half = width // 2
    i_first, count = own_samples(samples, group)
    plane = (group * length).to(tl.int64) * width
    p_x += (i_first * times + t) * length
    p_log_det += i_first * length
    p_scratch += i_first * length * width * PLANES
    p_features = tl.where(t == 0, p_first_features, p_scratch + FEATURES * plane)

    for i_step in range(depth):
        i_coupling = tl.where(inverse != 0, depth - 1 - i_step, i_step)
        parity = i_coupling % 2

        for i_task in range(2 * ((count * length + ROWS - 1) // ROWS)):
            i_net = 2 * i_coupling + i_task % 2
            o_row = i_task // 2 * ROWS + tl.arange(0, ROWS)
            o_site, m_row = o_row % length, o_row < count * length
            o_start = tl.where(t == 0, 0, o_row - o_site)  # all samples share the features of slice 0
            for i_out in range(0, width, COLUMNS):
                b_hidden = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
                for i_y in range(0, half, HALF):
                    b_y = tl.full((ROWS, HALF), 0.0, tl.float32)
                    p_matrix = p_projection + (i_net * half + i_y) * width
                    b_y = convolve(b_y, p_features, p_matrix, o_start, o_site, m_row, length, periodic, width, 1, STEP)
                    b_y += per_channel(p_projection_bias + i_net * half + i_y, HALF)
                    for i_tap in tl.static_range(3):
                        o_near, m_near = neighbours(o_site, i_tap - 1, length, periodic)
                        m_frozen = m_row & m_near & (o_near % 2 != parity)
                        b_frozen = tl.load(p_x + (o_row - o_site) * times + o_near, mask=m_frozen, other=0.0)
                        b_y += b_frozen[:, None] * per_channel(p_net_conv + (3 * i_net + i_tap) * half + i_y, HALF)
                    p_matrix = p_net_hidden + (i_net * width + i_out) * width + 2 * i_y * COLUMNS
                    b_hidden = celu_product(b_hidden, b_y, p_matrix)
                b_hidden = leaky_relu(b_hidden, p_net_hidden_bias + i_net * width + i_out)
                store_rows(p_scratch + i_task % 2 * plane + i_out, b_hidden, o_row, m_row, width)
        tl.debug_barrier()

        updated = (length + 1 - parity) // 2
        for i_row in range(0, count * updated, ROWS):
            o_row = i_row + tl.arange(0, ROWS)
            o_start, o_site, m_row = o_row // updated * length, 2 * (o_row % updated) + parity, o_row < count * updated
            b_s = tl.full((ROWS,), 0.0, tl.float32)
            b_t = tl.full((ROWS,), 0.0, tl.float32)
            for i_gate in range(0, 4 * width, GATES):  # the s net's 2 · width channels, then the t net's
                i_channel = 4 * i_coupling * width + i_gate
                is_t = i_gate // (2 * width)
                b_sum = tl.full((ROWS, GATES), 0.0, tl.float32)
                p_hidden, p_matrix = p_scratch + is_t * plane, p_net_gate + i_channel * 3 * width
                b_sum = convolve(
                    b_sum, p_hidden, p_matrix, o_start, o_site, m_row, length, periodic, width, 3, GATE_STEP
                )
                b_gated = gate(b_sum, p_net_gate_bias + i_channel)
                b_out = tl.sum(b_gated * per_channel(p_net_out + i_channel // 2, GATES // 2), 1)
                b_s += tl.where(is_t == 0, b_out, 0.0)
                b_t += tl.where(is_t == 0, 0.0, b_out)
            b_s += tl.load(p_net_out_bias + 2 * i_coupling)
            b_t += tl.load(p_net_out_bias + 2 * i_coupling + 1)
            b_decay = tl.exp(-2.0 * tl.abs(b_s))  # for tanh, with an exponent that cannot overflow
            b_s = tl.load(p_s_scale + i_coupling) * tl.where(b_s < 0, b_decay - 1.0, 1.0 - b_decay) / (1.0 + b_decay)

            p_site, p_sum = p_x + o_start * times + o_site, p_log_det + o_start + o_site
            b_x = tl.load(p_site, mask=m_row, other=0.0)
            tl.store(p_site, tl.where(inverse != 0, (b_x - b_t) * tl.exp(-b_s), b_x * tl.exp(b_s) + b_t), mask=m_row)
            tl.store(p_sum, tl.load(p_sum, mask=m_row, other=0.0) + b_s.to(tl.float64), mask=m_row)
        tl.debug_barrier()
