// Threads take whole packs. Between calls the chains lie one after another, whatever the instruction set.
#include <optional>

#include "cpu/classical/cluster.h"
#include "cpu/classical/hmc.h"
#include "cpu/classical/metropolis.h"

namespace lacnf {
namespace {

// Calls `visit(lane, i)` for all i < count, a cache line of each lane at a time.
template <class Visit>
LACNF_INLINE void transposing(int count, Visit visit) {
  for (int begin = 0; begin < count; begin += 16) {
    const int end = std::min(begin + 16, count);
    LACNF_ROLLED
    for (int lane = 0; lane < kLanes; ++lane) {
      LACNF_ROLLED
      for (int i = begin; i < end; ++i) visit(lane, i);
    }
  }
}

// out[lane][i] = sign[lane] values[i][lane]
__attribute__((noinline)) void write_lanes(const Floats* values, int count, Floats sign, float* out) {
  transposing(count, [&](int lane, int i) LACNF_LAMBDA { out[int64_t(lane) * count + i] = sign[lane] * values[i][lane]; });
}

template <int kAxes>
class Runner {
 public:
  Runner(const Theory& theory, const Recipe& recipe, Team& team)
      : recipe_(recipe), pack_(theory, team), slices_(kAxes ? theory.shape[0] : 0) {
    if (recipe.flips) clusters_.emplace(pack_);
    if (recipe.trajectories) trajectories_.emplace(pack_);
  }

  // Advances the chains first ... first + kLanes - 1. If it is interrupted, they stay as they were.
  void run(const Chains& chains, int64_t first, const Record& record) {
    const int64_t sites = pack_.sites;
    float* phi = chains.phi + first * sites;
    uint32_t* generator = chains.generator + first * 4;
    transposing(sites, [&](int lane, int site) LACNF_LAMBDA { pack_.phi[site][lane] = phi[lane * sites + site]; });
    transposing(4, [&](int lane, int i) LACNF_LAMBDA { pack_.random.s[i][lane] = generator[lane * 4 + i]; });
    for (int64_t step = 0; step < record.steps; ++step) {
      update(record, step * chains.count + first);
      if (pack_.stopped()) return;
      observe(record, step * chains.count + first);
    }
    write_lanes(pack_.phi.data(), sites, splat<Floats>(1.0f), phi);
    transposing(4, [&](int lane, int i) LACNF_LAMBDA { generator[lane * 4 + i] = pack_.random.s[i][lane]; });
  }

 private:
  void update(const Record& record, int64_t entry) {
    const auto share = [&](Ints count, int passes) { return signed_value(Words(count)) / float(pack_.sites) / float(passes); };
    Floats accepted{}, flipped{};
    for (int sweep = 0; sweep < recipe_.sweeps && !pack_.stopped(); ++sweep)
      accepted += share(metropolis_sweep(pack_, recipe_.width), recipe_.sweeps);
    for (int flip = 0; flip < recipe_.flips && !pack_.stopped(); ++flip)
      flipped += share(clusters_->flip(recipe_.seeds), recipe_.flips);
    for (int trajectory = 0; trajectory < recipe_.trajectories && !pack_.stopped(); ++trajectory)
      accepted = signed_value(Words(-trajectories_->run(recipe_.md_steps, recipe_.step_size)));
    if (record.accepted) store(record.accepted + entry, accepted);
    if (record.flipped) store(record.flipped + entry, flipped);
  }

  // Every update commutes with phi -> -phi, so a random global flip at each step is a random sign on what is recorded.
  void observe(const Record& record, int64_t entry) {
    const Floats sign = from_bits(to_bits(splat<Floats>(1.0f)) ^ (pack_.random.next() & kSignBit));
    if (record.fields) write_lanes(pack_.phi.data(), pack_.sites, sign, record.fields + entry * pack_.sites);
    if (!record.sums && !record.slices) return;
    const Sums sums = measure(pack_, pack_.phi.data(), slices_.data());
    const int slices = pack_.theory.shape[0];
    if (record.slices) write_lanes(kAxes ? slices_.data() : pack_.phi.data(), slices, sign, record.slices + entry * slices);
    for (int lane = 0; record.sums && lane < kLanes; ++lane) {
      double* out = record.sums + 3 * (entry + lane);
      out[0] = sums.squares[lane], out[1] = sums.fourths[lane], out[2] = sums.links[lane];
    }
  }

  const Recipe& recipe_;
  Pack<kAxes> pack_;
  std::vector<Floats> slices_;
  std::optional<Clusters<kAxes>> clusters_;
  std::optional<Trajectories<kAxes>> trajectories_;
};

template <int kAxes>
void advance(const Theory& theory, const Recipe& recipe, const Chains& chains, const Record& record, Team& team) {
  team.share(chains.count / kLanes, [&](auto next) {
    Runner<kAxes> runner(theory, recipe, team);
    for (int64_t pack; next(pack);) runner.run(chains, pack * kLanes, record);
  });
}

}  // namespace

template <>
void advance_chains<kIsa>(const Theory& theory, const Recipe& recipe, const Chains& chains, const Record& record, Team& team) {
  constexpr std::array by_dimension{advance<0>, advance<1>, advance<2>, advance<3>};
  by_dimension.at(theory.shape.size() - 1)(theory, recipe, chains, record, team);
}

}  // namespace lacnf
