// Both kernels copy their data into rows of one vector each, and slide a tile of 4 rows by 8 lags along them. The sums
// of those lags stay in registers, and each loaded row serves several of them.
#include <algorithm>
#include <memory>

#include "cpu/lags/lags.h"
#include "cpu/simd.h"

namespace lacnf {
namespace {

constexpr int kWidth = kLanes / 2, kTileRows = 4, kTileLags = 8;

using Doubles = double __attribute__((vector_size(8 * kWidth)));
using Unaligned = double __attribute__((vector_size(8 * kWidth), aligned(8), may_alias));

LACNF_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
#if defined(__FMA__)
  return LACNF_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

// sums[q · stride] += Σ a[j] b[j − q] for q < kCount, over a whole number of tiles' rows.
template <int kCount>
LACNF_INLINE void slide(const Doubles* a, const Unaligned* b, int64_t rows, Doubles* sums, int64_t stride) {
  Doubles sum[kCount];
  LACNF_UNROLL
  for (int q = 0; q < kCount; ++q) sum[q] = sums[q * stride];
  for (const Doubles* end = a + rows; a != end; a += kTileRows, b += kTileRows) {
    LACNF_UNROLL
    for (int j = 0; j < kTileRows; ++j) {
      LACNF_UNROLL
      for (int q = 0; q < kCount; ++q) sum[q] = multiply_add(a[j], b[j - q], sum[q]);
    }
  }
  LACNF_UNROLL
  for (int q = 0; q < kCount; ++q) sums[q * stride] = sum[q];
}

}  // namespace

// Lanes are consecutive steps. Lag kWidth · q + r then pairs a row with the one q rows before it, shifted by r lanes.
template <>
void products_along<kIsa>(const LongSeries& series, double* out) {
  constexpr int64_t kPiece = 2048;  // steps, which stay in the first-level cache
  const auto [x, size, chains, stride, steps, lags] = series;
  const int64_t reach = round_up(lags + 1, kTileLags * kWidth);
  const auto scratch = std::make_unique<Doubles[]>((reach + kPiece) / kWidth), sums = std::make_unique<Doubles[]>(reach);
  const Doubles* rows = &scratch[reach / kWidth];
  double* values = reinterpret_cast<double*>(&scratch[reach / kWidth]);
  for (int64_t component = 0; component < size; ++component) {
    std::fill_n(&sums[0], reach, Doubles{});
    for (int64_t chain = 0; chain < chains; ++chain) {
      for (int64_t start = 0; start < steps; start += kPiece) {
        const int64_t count = std::min(kPiece, steps - start), padded = round_up(count, kTileRows * kWidth);
        std::copy_n(x + (component * chains + chain) * stride + start, lags + count, values - lags);
        std::fill(values + count, values + padded, 0.0);
        for (int64_t t = 0; t < reach; t += kTileLags * kWidth)
          for (int r = 0; r < kWidth; ++r)
            slide<kTileLags>(rows, reinterpret_cast<Unaligned*>(values - t - r), padded / kWidth, &sums[t + r], kWidth);
      }
    }
    for (int64_t t = 0; t <= lags; ++t, ++out) {
      *out = 0;
      for (int lane = 0; lane < kWidth; ++lane) *out += sums[t][lane];
    }
  }
}

// Lanes are series, so a series' bits do not depend on its neighbours.
template <>
void products_within<kIsa>(const ShortSeries& series, double* out) {
  const auto [x, n, length, lags, periodic] = series;
  const int64_t padded = round_up(length, kTileRows);
  const auto scratch = std::make_unique<Doubles[]>(lags + padded), sums = std::make_unique<Doubles[]>(lags + 1);
  Doubles* rows = &scratch[lags];
  for (int64_t first = 0; first < n; first += kWidth) {
    const int64_t count = std::min<int64_t>(kWidth, n - first);
    const float* from[kWidth];
    for (int lane = 0; lane < kWidth; ++lane) from[lane] = x + (first + std::min<int64_t>(lane, count - 1)) * length;
    for (int64_t i = 0; i < length; ++i) {
      Doubles row{};
      LACNF_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) row[lane] = from[lane][i];
      rows[i] = row;
    }
    if (periodic) std::copy_n(rows + length - lags, lags, rows - lags);
    std::fill_n(&sums[0], lags + 1, Doubles{});
    int64_t t = 0;
    for (; t + kTileLags <= lags + 1; t += kTileLags) slide<kTileLags>(rows, rows - t, padded, &sums[t], 1);
    for (; t <= lags; ++t) slide<1>(rows, rows - t, padded, &sums[t], 1);
    for (t = 0; t <= lags; ++t) {
      if (count == kWidth) {
        *reinterpret_cast<Unaligned*>(out + t * n + first) = sums[t];
      } else {
        std::memcpy(out + t * n + first, &sums[t], count * sizeof(double));
      }
    }
  }
}

}  // namespace lacnf
