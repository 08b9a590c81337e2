// Sums of products of a series with itself, some steps apart, in float64.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace lacnf {

// A few long series x[size][chains][stride], of which each holds `lags` old values and then `steps` new ones.
struct LongSeries {
  const double* x;
  int64_t size, chains, stride, steps, lags;
};

// out[size][lags + 1]: Σ x(i) x(i − t) over the chains and the new values i.
template <Isa>
void products_along(const LongSeries& series, double* out);

// Many short series x[n][length]. A periodic one wraps around, and any other has zeros before it.
struct ShortSeries {
  const float* x;
  int64_t n, length, lags;
  bool periodic;
};

// out[lags + 1][n]: Σ x(i) x(i − t) within each series.
template <Isa>
void products_within(const ShortSeries& series, double* out);

}  // namespace lacnf
