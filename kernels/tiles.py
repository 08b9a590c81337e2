"""What the kernels share: products over a tile of rows, and the activations.

A row is one site of one sample. Activations are [rows, channels]. A matrix is a sequence of tiles [outputs, inputs],
in the order in which they stream. So both operands of a product are contiguous along its sum, which TF32 on Hopper
requires. Both have the type that the tensor cores read; sums, biases and fields are float32.

Names start with p_ for pointers, b_ for blocks of values, i_ for indices, o_ for offsets and m_ for masks.
"""

import triton
import triton.language as tl

# A program's scratch is PLANES arrays [rows, channels]. h0 … h3 take the first four, and the features replace h2.
PLANES = tl.constexpr(5)
FEATURES = tl.constexpr(2)


@triton.jit
def own_samples(samples: tl.tensor, group: tl.tensor) -> tuple:
    """The first of this program's samples, in 64 bits, and their number. Offsets from that sample fit 32 bits."""
    i_first = tl.program_id(0) * group
    return i_first.to(tl.int64), tl.minimum(group, samples - i_first)


@triton.jit
def neighbours(o_site: tl.tensor, step: tl.tensor, length: tl.tensor, periodic: tl.tensor) -> tuple:
    """The sites `step` further on, and which of them exist."""
    o_near = o_site + step
    o_wrapped = tl.where(o_near < 0, length - 1, tl.where(o_near == length, 0, o_near))
    return o_wrapped, tl.where(o_wrapped == o_near, 1, periodic) != 0


@triton.jit
def product(b_sum: tl.tensor, b_x: tl.tensor, p_tile: tl.tensor) -> tl.tensor:
    """b_sum + b_x @ one tile of a matrix."""
    o_out, o_in = tl.arange(0, b_sum.shape[1]), tl.arange(0, b_x.shape[1])
    b_tile = tl.load(p_tile + o_out[None, :] * b_x.shape[1] + o_in[:, None])
    return tl.dot(b_x.to(b_tile.dtype), b_tile, b_sum, input_precision="tf32x3")


@triton.jit
def convolve(
    b_sum: tl.tensor,
    p_plane: tl.tensor,
    p_matrix: tl.tensor,
    o_start: tl.tensor,
    o_site: tl.tensor,
    m_row: tl.tensor,
    length: tl.tensor,
    periodic: tl.tensor,
    width: tl.tensor,
    TAPS: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """b_sum + a convolution of a plane, at the rows o_start + o_site. Both operands stream, STEP channels at a time."""
    for i_k in range(0, TAPS * width, STEP):
        i_tap, o_near, m_near = 0, o_site, m_row
        if TAPS > 1:
            i_tap = i_k // width
            o_near, m_near = neighbours(o_site, i_tap - 1, length, periodic)
        o_x = ((o_start + o_near - i_tap) * width + i_k)[:, None] + tl.arange(0, STEP)[None, :]
        b_x = tl.load(p_plane + o_x, mask=(m_row & m_near)[:, None], other=0.0)
        b_sum = product(b_sum, b_x, p_matrix + i_k * b_sum.shape[1])
    return b_sum


@triton.jit
def celu_product(b_sum: tl.tensor, b_y: tl.tensor, p_tile: tl.tensor) -> tl.tensor:
    """b_sum + ELU([y, −y]) @ a tile, for some channels of y. One exponential serves both signs."""
    b_tail = tl.exp(-tl.abs(b_y)) - 1.0
    b_both = tl.join(tl.where(b_y > 0, b_y, b_tail), tl.where(b_y > 0, b_tail, -b_y))
    return product(b_sum, tl.reshape(tl.permute(b_both, (0, 2, 1)), (b_y.shape[0], 2 * b_y.shape[1])), p_tile)


@triton.jit
def per_channel(p_vector: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    return tl.load(p_vector + tl.arange(0, CHANNELS))[None, :]


@triton.jit
def leaky_relu(b_sum: tl.tensor, p_bias: tl.tensor) -> tl.tensor:
    b_sum += per_channel(p_bias, b_sum.shape[1])
    return tl.maximum(b_sum, 0.01 * b_sum)


@triton.jit
def gate(b_sum: tl.tensor, p_bias: tl.tensor) -> tl.tensor:
    """Values and their gates alternate, which puts each pair in one thread's registers."""
    b_sum += per_channel(p_bias, b_sum.shape[1])
    b_value, b_gate = tl.split(tl.reshape(b_sum, (b_sum.shape[0], b_sum.shape[1] // 2, 2)))
    return b_value / (1.0 + tl.exp(-b_gate))


@triton.jit
def store_rows(p_plane: tl.tensor, b_x: tl.tensor, o_row: tl.tensor, m_row: tl.tensor, width: tl.tensor) -> None:
    o_x = o_row[:, None] * width + tl.arange(0, b_x.shape[1])[None, :]
    tl.store(p_plane + o_x, b_x.to(p_plane.dtype.element_ty), mask=m_row[:, None])
