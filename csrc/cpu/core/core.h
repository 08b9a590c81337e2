// Random numbers for the Python side.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace lacnf {

// out[n][sites]: the noise of samples first ... first + n - 1.
template <Isa>
void fill_normal(uint64_t key, uint64_t first, int64_t n, int64_t sites, float* out);

// out[n]: a variate in (0, 1) for each of those samples, from the first 52 bits of the sample's first counter.
template <Isa>
void fill_uniform(uint64_t key, uint64_t first, int64_t n, double* out);

}  // namespace lacnf
