// The systematic resampling pass over a block of independent proposals; see lacnf_fast/chains/resampled.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace lacnf {

// Rows are counted from the block's first.
struct Walker {
  int64_t step;
  int64_t next, reported;  // the first row that it has not stepped on, and the first whose weight is not reported
  double ahead;            // the strides from it to the end of its state
};

struct Steps {
  int64_t n;
  int64_t* row;   // [n]: that of the state, or -1 until the walker leaves the one that it started on
  double* log_w;  // [n]: the reported weights
};

// Takes steps until they are done or the proposals run out, and returns their number.
inline int64_t resample(const double* log_w, int64_t rows, double log_stride, int64_t epoch, Walker& walker, Steps steps) {
  int64_t done = 0;
  for (int64_t row = -1; done < steps.n; ++done) {
    Walker to = walker;
    if (to.step++ % epoch == 0) to.next = to.reported = std::max(to.next, to.reported);
    for (to.ahead -= 1; to.ahead <= 0 && to.next < rows; row = to.next++) to.ahead += std::exp(log_w[to.next] - log_stride);
    if (to.ahead <= 0 || to.reported >= rows) break;
    steps.row[done] = row, steps.log_w[done] = log_w[to.reported++];
    walker = to;
  }
  return done;
}

}  // namespace lacnf
