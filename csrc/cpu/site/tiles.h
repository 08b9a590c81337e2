// Moving between arrays with a row per sample and vectors with a lane per sample, in square tiles.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace lacnf {
namespace {

using Tile = Floats[kLanes];

// The even lanes of a and then of b, or the odd ones.
template <int kOdd>
LACNF_INLINE Floats alternate(Floats a, Floats b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, (2 * lane + kOdd)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

LACNF_INLINE void transpose(Tile& tile) {
  LACNF_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Tile next;
    LACNF_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = alternate<0>(tile[2 * i], tile[2 * i + 1]);
      next[i + kLanes / 2] = alternate<1>(tile[2 * i], tile[2 * i + 1]);
    }
    LACNF_UNROLL
    for (int i = 0; i < kLanes; ++i) tile[i] = next[i];
  }
}

// Lane i of the result is the sum over the lanes of vectors[i].
template <int kCount = kLanes>
LACNF_INLINE Floats lane_sums(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Floats a = lane_sums<kCount / 2>(vectors), b = lane_sums<kCount / 2>(vectors + kCount / 2);
    return alternate<0>(a, b) + alternate<1>(a, b);
  }
}

// Of the rows [samples][width] at `rows`, columns column ... column + kLanes - 1. What lies outside reads as zero.
inline void read_tile(const float* rows, int64_t samples, int64_t width, int64_t column, Tile& out) {
  Tile tile;
  if (samples >= kLanes && column + kLanes <= width) {
    LACNF_UNROLL
    for (int i = 0; i < kLanes; ++i) tile[i] = load(rows + i * width + column);
  } else {
    std::fill_n(out, kLanes, Floats{});
    for (int64_t i = 0; i < std::min<int64_t>(samples, kLanes); ++i)
      std::memcpy(&out[i], rows + i * width + column, sizeof(float) * std::min<int64_t>(kLanes, width - column));
    std::copy_n(out, kLanes, tile);
  }
  transpose(tile);
  std::copy_n(tile, kLanes, out);
}

// The reverse. What lies outside is not written.
inline void write_tile(const Tile& in, float* rows, int64_t samples, int64_t width, int64_t column) {
  Tile tile;
  std::copy_n(in, kLanes, tile);
  transpose(tile);
  const int64_t count = std::min<int64_t>(kLanes, width - column);
  for (int64_t i = 0; i < std::min<int64_t>(samples, kLanes); ++i) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(rows + i * width + column, __mmask16((1 << count) - 1), tile[i]);
#else
    count == kLanes ? store(rows + i * width + column, tile[i])
                    : void(std::memcpy(rows + i * width + column, &tile[i], sizeof(float) * count));
#endif
  }
}

}  // namespace
}  // namespace lacnf
