// The Metropolis-Hastings pass over a block of independent proposals. It serves every back end.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "cpu/core/core.h"

namespace lacnf {

struct Proposals {
  int64_t n;
  const double* sums;  // [n][3]
  double* log_w;       // [n]: log q on entry, -S - log q on return
  float* accepted;     // [n]: 0 or 1 on return
};

// Updates `current`, the log weight of the chain's state. Returns the last accepted row, or -1.
inline int64_t accept(Isa isa, uint64_t key, uint64_t first, std::array<double, 3> coefficients, Proposals block,
                      double& current) {
  constexpr int64_t kChunk = 512;
  double u[kChunk], state = current;
  int64_t last = -1;
  for (int64_t start = 0; start < block.n; start += kChunk) {
    const int64_t count = std::min(kChunk, block.n - start);
    dispatch(isa, [&]<Isa I> { fill_uniform<I>(key, first + start, count, u); });
    for (int64_t i = start; i < start + count; ++i) {
      const double* sums = block.sums + 3 * i;
      double log_w = -(coefficients[0] * sums[0] + coefficients[1] * sums[1] + coefficients[2] * sums[2]) - block.log_w[i];
      if (!std::isfinite(log_w)) log_w = -INFINITY;
      // exp(x) >= 1 + x settles most steps of a good model with no call. A NaN gain fails both tests.
      const double gain = log_w - state;
      const bool taken = u[i - start] < 1 + gain || u[i - start] < std::exp(gain);
      block.log_w[i] = log_w, block.accepted[i] = taken;
      if (taken) state = log_w, last = i;
    }
  }
  current = state;
  return last;
}

// Turns proposals into states: each rejected row becomes the row before it, which for row 0 is `before`.
inline void repeat_rejected(const float* accepted, int64_t n, size_t row_bytes, const uint8_t* before, uint8_t* rows) {
  for (int64_t i = 0; i < n; before = rows, rows += row_bytes, ++i)
    if (accepted[i] == 0) std::memcpy(rows, before, row_bytes);
}

}  // namespace lacnf
