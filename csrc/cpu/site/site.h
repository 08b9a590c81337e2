// The site flow's CPU kernels. Arrays have a row per sample.
#pragma once

#include <array>

#include "common/scalar.h"
#include "cpu/isa.h"
#include "cpu/team.h"

namespace lacnf {

struct SiteProgram;

struct SiteDraws {
  uint64_t key, first;
  int64_t n;
  double* log_q;  // [n]
  double* sums;   // [n][3], or null
  float* slices;  // [n][T], or null
  float* fields;  // [n][N], or null
};

template <Isa>
void site_draw(const SiteProgram&, int width, const SiteDraws&, Team&);

template <Isa>
void site_log_prob(const SiteProgram&, int width, int64_t n, const float* fields, double* log_q, Team&);

enum class SiteStage { noise, network, network_and_transform };

// Does the work of one stage for n samples. The result only keeps the compiler from dropping it.
template <Isa>
float site_stage(const SiteProgram&, int width, SiteStage, int64_t n);

struct SiteGradient {
  int64_t n, shards;
  std::array<double, 3> coefficients;  // of the action
  float limit;                         // on the size of each site's pull
  const float* fields;                 // [n][N], following p
  double* mismatch;                    // [n]: log q + S, up to a constant
  float* table;                        // [shards][N][row]: n times the gradient of KL(p | q) is added, spread over these
};

// The program must give every value a slot of its own.
template <Isa>
void site_gradient(const SiteProgram&, int width, const SiteGradient&, Team&);

}  // namespace lacnf
