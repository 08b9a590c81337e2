// xoshiro128++ (Blackman and Vigna, ACM TOMS 47, 2021), one generator in each lane.
#pragma once

#include "cpu/simd.h"
// after the primitives
#include "common/philox.h"

namespace lacnf {
namespace {

constexpr uint32_t kSignBit = 0x80000000u;

// Kernels work on a local copy, which stays in registers.
struct Random {
  Words s[4];

  LACNF_INLINE Words next() {
    const Words result = rotate(s[0] + s[3], 7) + s[0], shifted = s[1] << 9;
    s[2] ^= s[0], s[3] ^= s[1], s[1] ^= s[2], s[0] ^= s[3];
    s[2] ^= shifted, s[3] = rotate(s[3], 11);
    return result;
  }

  // Uniform in 1 - spread ... 1 + spread.
  LACNF_INLINE Floats jitter(float spread) { return signed_value(next()) * (spread * 0x1p-31f) + 1.0f; }

  // Uniform in 0 ... count - 1.
  LACNF_INLINE Words below(uint32_t count) {
    Words high, low;
    wide_multiply(next(), count, high, low);
    return high;
  }

  // The logarithm of a uniform variate.
  LACNF_INLINE Floats log_uniform() { return logarithm(signed_value((next() >> 1) | 1u), 31); }

  static LACNF_INLINE Words rotate(Words x, int bits) { return (x << bits) | (x >> (32 - bits)); }
};

}  // namespace
}  // namespace lacnf
