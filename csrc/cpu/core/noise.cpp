#include <algorithm>

#include "cpu/core/core.h"
#include "cpu/simd.h"
// after the primitives
#include "common/philox.h"

namespace lacnf {

// Lanes are consecutive quads of one sample.
template <>
void fill_normal<kIsa>(uint64_t key, uint64_t first, int64_t n, int64_t sites, float* out) {
  for (uint64_t sample = first; sample != first + n; ++sample, out += sites) {
    for (int64_t site = 0; site < sites; site += 4 * kLanes) {
      Floats z[4];
      normal_quad(key, uint32_t(sample) - Words{}, uint32_t(sample >> 32) - Words{}, lane_index() + uint32_t(site / 4), z);
      float ordered[4 * kLanes];
      for (int i = 0; i < 4 * kLanes; ++i) ordered[i] = z[i % 4][i / 4];
      std::copy_n(ordered, std::min<int64_t>(4 * kLanes, sites - site), out + site);
    }
  }
}

// Lanes are consecutive samples.
template <>
void fill_uniform<kIsa>(uint64_t key, uint64_t first, int64_t n, double* out) {
  for (int64_t i = 0; i < n; i += kLanes) {
    Words word[4] = {};
    consecutive(first + i, word[0], word[1]);
    philox(key, word);
    double variates[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      variates[lane] = (word[0][lane] + ((word[1][lane] >> 12) + 0.5) * 0x1p-20) * 0x1p-32;
    std::copy_n(variates, std::min<int64_t>(kLanes, n - i), out + i);
  }
}

}  // namespace lacnf
