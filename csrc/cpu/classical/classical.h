// The classical updates: Metropolis sweeps, cluster flips and hybrid Monte Carlo, with one chain in each vector lane.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/isa.h"
#include "cpu/team.h"

namespace lacnf {

constexpr int kChainMultiple = 16;  // the widest vector, so that every instruction set runs the same chains

struct Theory {
  std::vector<int> shape;
  bool periodic;
  float quadratic, quartic;  // 2d + m^2 and lambda
};

// One step of a chain is all of these, in this order, and then a measurement.
struct Recipe {
  int sweeps;        // Metropolis sweeps,
  float width;       // whose proposals reach this far
  int flips;         // cluster flips,
  int seeds;         // each grown from this many random sites
  int trajectories;  // HMC trajectories,
  int md_steps;      // each of this many integrator steps
  float step_size;   // of this mean size
};

struct Chains {
  int64_t count;
  float* phi;           // [count][sites]
  uint32_t* generator;  // [count][4]
};

// Each is [steps][chains][...], as in lacnf_fast/chains/base.py, or null if it is not wanted.
struct Record {
  int64_t steps;
  double* sums;
  float *slices, *accepted, *fields;
  float* flipped;  // the mean share of the sites that a cluster flip changed
};

template <Isa>
void advance_chains(const Theory&, const Recipe&, const Chains&, const Record&, Team&);

}  // namespace lacnf
