// The noise that every back end shares. U is a lane type of 32-bit words, and F the one of floats.
//
// Sites 4j ... 4j+3 of sample i, in row-major order, come from Philox4x32-10 (Salmon et al., SC 2011) on the counter
// (low word of i, high word of i, j, 0) and the key (low word, high word).
#pragma once

#include "common/math.h"

namespace lacnf {

template <class U>
LACNF_INLINE void philox(uint64_t key, U (&word)[4]) {
  uint32_t k0 = uint32_t(key), k1 = uint32_t(key >> 32);
  LACNF_UNROLL
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    U high0, low0, high1, low1;
    wide_multiply(word[0], 0xD2511F53u, high0, low0);
    wide_multiply(word[2], 0xCD9E8D57u, high1, low1);
    word[0] = high1 ^ word[1] ^ k0, word[1] = low1;
    word[2] = high0 ^ word[3] ^ k1, word[3] = low0;
  }
}

// Box-Muller. The top 31 bits of `radial` set the radius, which reaches 6.55; its last bit sets the half plane, and
// `angular` the angle within it.
template <class U, class F>
LACNF_INLINE void normal_pair(U radial, U angular, F& z0, F& z1) {
  const F length = square_root(logarithm(signed_value((radial >> 1) | 1u), 31) * -2.0f);
  const F radius = from_bits(to_bits(length) ^ (radial << 31));
  F sine, cosine;
  quarter_turn(signed_value(angular) * (1.0f / 2147483648.0f), sine, cosine);
  z0 = radius * cosine, z1 = radius * sine;
}

// The standard normal noise of sites 4 quad ... 4 quad + 3.
template <class U, class F>
LACNF_INLINE void normal_quad(uint64_t key, U sample_low, U sample_high, U quad, F (&z)[4]) {
  U word[4] = {sample_low, sample_high, quad, U{}};
  philox(key, word);
  normal_pair(word[0], word[1], z[0], z[1]);
  normal_pair(word[2], word[3], z[2], z[3]);
}

}  // namespace lacnf
