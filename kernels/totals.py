"""log q and the sums that the observables need, once all t slices are done.

A program takes its `group` samples in tiles of (sample, site) and sums in float64. The order of a sample's terms
depends on the lattice alone, so that its totals have the same bits in any batch.
"""

import triton
import triton.language as tl

from lacnf_fast.kernels.tiles import neighbours, own_samples

TILE = tl.constexpr(16)
LOG_TWO_PI = tl.constexpr(1.8378770664093453)


@triton.jit(do_not_specialize=["t", "samples", "group", "length", "periodic"])
def totals(
    t: tl.int32,
    samples: tl.int32,
    group: tl.int32,
    length: tl.int32,
    periodic: tl.int32,
    p_noise: tl.tensor,  # [samples, t, length]
    p_fields: tl.tensor,  # [samples, t, length]
    p_log_det: tl.tensor,  # float64 [samples, length]
    p_log_q: tl.tensor,  # this and the next two are as in `Draws`
    p_sums: tl.tensor,
    p_slices: tl.tensor,
) -> None:
    i_first, count = own_samples(samples, group)
    for i_sample in range(0, count, TILE):
        o_own = i_sample + tl.arange(0, TILE)
        o_sample, m_sample = i_first + o_own, o_own < count
        b_log_q = tl.full((TILE, TILE), 0.0, tl.float64)
        b_square, b_quartic, b_links = b_log_q, b_log_q, b_log_q
        for i_t in range(t):
            o_slice = ((o_sample * t + i_t) * length)[:, None]
            o_t = tl.full((1, TILE), i_t, tl.int32)
            o_next, m_next = neighbours(o_t, 1, t, periodic)
            b_slice = tl.full((TILE, TILE), 0.0, tl.float64)
            for i_site in range(0, length, TILE):
                o_site = i_site + tl.arange(0, TILE)[None, :]
                m_site = m_sample[:, None] & (o_site < length)
                o_right, m_right = neighbours(o_site, 1, length, periodic)
                p_slice, p_next = p_fields + o_slice, p_fields + o_slice + (o_next - i_t) * length
                b_phi = tl.load(p_slice + o_site, mask=m_site, other=0.0).to(tl.float64)
                b_right = tl.load(p_slice + o_right, mask=m_site & m_right, other=0.0).to(tl.float64)
                b_next = tl.load(p_next + o_site, mask=m_site & m_next, other=0.0).to(tl.float64)
                b_z = tl.load(p_noise + o_slice + o_site, mask=m_site, other=0.0).to(tl.float64)
                b_log_q -= tl.load(p_log_det + o_sample[:, None] * length + o_site, mask=m_site & (o_t == 0), other=0.0)
                b_log_q -= 0.5 * b_z * b_z
                b_slice += b_phi
                b_links += b_phi * (b_right + b_next)
                b_square += b_phi * b_phi
                b_quartic += b_phi * b_phi * (b_phi * b_phi)
            tl.store(p_slices + o_sample * t + i_t, tl.sum(b_slice, 1).to(tl.float32), mask=m_sample)
        b_constant = tl.full((TILE,), -0.5 * LOG_TWO_PI, tl.float64) * (t * length).to(tl.float64)
        tl.store(p_log_q + o_sample, tl.sum(b_log_q, 1) + b_constant, mask=m_sample)
        tl.store(p_sums + 3 * o_sample, tl.sum(b_square, 1), mask=m_sample)
        tl.store(p_sums + 3 * o_sample + 1, tl.sum(b_quartic, 1), mask=m_sample)
        tl.store(p_sums + 3 * o_sample + 2, tl.sum(b_links, 1), mask=m_sample)
