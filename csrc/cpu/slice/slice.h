// The slice flow's engine. backends/slice_pack.py has the network's formulas, and backends/cpu_slice.py the packing.
#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "cpu/team.h"

namespace lacnf::slice {

// Matrices are [count][pair of output vectors][1 + words][2][lanes], so that a tile reads one stream. Row 0 is the
// bias. Each later row multiplies one 32-bit word of input, which is one fp32 channel or two bf16 ones. A gated layer
// pairs each vector of values with that of their gates.
struct Matrix {
  const float* data;
  int64_t vectors, stride;  // stride: floats per vector

  const float* at(int64_t index) const { return data + index * (vectors + vectors % 2) * stride; }
};

// P is the width and Q half of it, each padded with zeros to whole vectors. The s-net and the t-net of a coupling
// share their first layer: one takes channels 0 ... half - 1 and the other the next `half`.
struct Model {
  int64_t times, length;
  int depth, width, half;  // `half` is rounded up to an even number, so that no bf16 pair spans the two nets
  bool periodic, bf16;
  Matrix block_conv, block_skip, block_hidden, block_gate, projection, net_hidden, net_gate;
  const float* stem;              // [2][3][P]
  const float* stem_bias;         // [T][3][P]
  const float* block_scale;       // [T][4][Q]
  const float* block_shift;       // [T][4][Q]
  const float* first_projection;  // [L][D][P]
  const float* net_conv;          // [D][3][P]
  const float* net_out;           // [D][2][P]
  const float* net_out_bias;      // [D][2]
  const float* s_scale;           // [D]
};

enum Stage { kNoise, kFeatures, kNetwork, kTransform, kMeasure, kStages };

// With `given`, the density of those fields. Without, samples first ... first + n - 1 of the key.
struct Job {
  int64_t n;
  double* log_q;                 // [n]
  const float* given = nullptr;  // [n][T][L]
  uint64_t key = 0, first = 0;
  float* fields = nullptr;       // [n][T][L], optional
  double* sums = nullptr;        // [n][3], optional, with `slices`
  float* slices = nullptr;       // [n][T]
  double* seconds = nullptr;     // [kStages], optional, added to; for one thread only
};

template <Isa>
int lanes();

template <Isa>
void run(const Model& model, const Job& job, Team& team);

// Does nothing but `rounds` of independent multiply-adds in registers, and returns how many that makes.
template <Isa>
int64_t spin(int64_t rounds, bool bf16);

}  // namespace lacnf::slice
