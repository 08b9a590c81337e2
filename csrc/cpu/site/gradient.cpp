// The path gradient of KL(p | q), on fields that follow p (Vaitl et al., arXiv:2403.15881).
//
// With z the noise that gives phi, and J = dz/dphi, it is -pull . dz/dtheta, where J^T pull = grad(log q + S). Unlike
// the gradient of the likelihood, it vanishes on every sample as q approaches p. J is triangular, so one pass from the
// last site to the first solves for `pull` on the way. A lane is a sample; `adjoint` mirrors the slots, and collects
// what the later sites add to grad(log q + S) - J^T pull.
#include "cpu/simd.h"
#include "cpu/site/site.h"
#include "cpu/site/tiles.h"
// after the primitives
#include "common/site_walk.h"

namespace lacnf {
namespace {

using F = Floats;

struct Slots {
  F* values;

  LACNF_INLINE F load(int slot) const { return values[slot]; }
  LACNF_INLINE void store(int slot, F x) { values[slot] = x; }
};

// One site's map from phi to z, with what its reverse pass needs.
template <class Net>
struct Differentiable {
  static constexpr int kWidth = Net::kWidth, kHeads = Net::kHeads, kStages = Net::kStages;

  const Conditional<Net, F>& net;
  const float* w;
  F z, half_slope;
  F y[kStages], steepness[kStages], over_p[kStages], over_r[kStages];  // by stage, as named at `Stage`

  LACNF_INLINE Differentiable(const Conditional<Net, F>& net, const float* w, F phi) : net(net), w(w) {
    z = phi - net.shift(w, 0), half_slope = splat<F>(0.5f);
    LACNF_UNROLL
    for (int i = 0; i < kStages; ++i) {
      const Stage<F> stage = i % 2 ? unroot(z, net.b(w, i), w[Net::kQuartic + i]) : root(z, net.b(w, i), w[Net::kQuartic + i]);
      y[i] = i % 2 ? z * stage.factor : z;
      over_p[i] = 1.0f / stage.p, over_r[i] = i % 2 ? stage.factor : 1.0f / stage.factor;
      steepness[i] = i % 2 ? 0.5f * over_p[i] / over_r[i] : 2.0f * stage.p * over_r[i];
      half_slope *= steepness[i];
      z = z * stage.factor - net.shift(w, i + 1);
    }
  }

  struct Gradient {
    F phi, sum[kWidth], row[Net::kTap];  // the compiler drops what a caller does not read
  };

  // Of d_x z, plus log(dz/dphi) if kWithSlope.
  template <bool kWithSlope>
  LACNF_INLINE void reverse(F d_x, Gradient& d) const {
    F d_odd[kWidth] = {}, d_even[kWidth] = {}, d_last{};
    LACNF_UNROLL
    for (int i = kStages; i >= 0; --i) {
      if (i < kStages) {
        // The partial derivatives of u = y r, and of log(du/dy), in y, b and c.
        const F half_y2 = 0.5f * y[i] * y[i], u_b = y[i] * over_r[i];
        const F log_b = over_p[i] - over_r[i] * over_r[i], common = over_p[i] + log_b;
        const F log_y = kWithSlope ? w[Net::kQuartic + i] * y[i] * common : F{};
        const F d_u = i % 2 ? (d_x - log_y) * steepness[i] : d_x;
        d_x = i % 2 ? d_u : fmadd(d_u, steepness[i], log_y);
        const float sign = i % 2 ? -1 : 1;
        const F d_b = sign * (kWithSlope ? fmadd(d_u, u_b, log_b) : d_u * u_b), d_scale = 2.0f * d_b * net.scale(w, i);
        d.row[Net::kQuartic + i] = sign * half_y2 * (kWithSlope ? fmadd(d_u, u_b, common) : d_u * u_b);
        d.row[Net::kFloor + i] = d_b, d.row[Net::kBias + i] = d_scale;
        LACNF_UNROLL
        for (int h = 0; h < kHeads; ++h) {
          const int j = kWidth - kHeads + h;
          d.row[Net::scale(h, i)] = d_scale * net.even[j];
          d_even[j] = fmadd(d_scale, splat<F>(w[Net::scale(h, i)]), d_even[j]);
        }
      }
      LACNF_UNROLL
      for (int h = 0; h <= kHeads; ++h) {
        d.row[Net::shift(h, i)] = -d_x * net.head(h);
        F& d_head = h < kHeads ? d_odd[kWidth - kHeads + h] : d_last;
        d_head = fmadd(-d_x, splat<F>(w[Net::shift(h, i)]), d_head);
      }
    }
    d.phi = d_x;

    LACNF_UNROLL
    for (int j = kWidth - 1; j >= 0; --j) {
      F d_input = net.even[j] < 1 ? fmadd(2.0f * net.odd[j], d_even[j], d_odd[j]) : F{};
      if (j == kWidth - 1) d_input += d_last;
      d.sum[j] = d_input * net.gate[j];
      const F d_gate = d_input * net.sum[j];
      LACNF_UNROLL
      for (int i = 0; i < j; ++i) {
        d.row[Net::mix(j, i)] = d.sum[j] * net.odd[i], d.row[Net::mix(j, i) + 1] = d_gate * net.even[i];
        d_odd[i] = fmadd(d.sum[j], splat<F>(w[Net::mix(j, i)]), d_odd[i]);
        d_even[i] = fmadd(d_gate, splat<F>(w[Net::mix(j, i) + 1]), d_even[i]);
      }
    }
  }
};

struct Workspace {
  std::vector<F> values, adjoint, row;  // `row` is all zeros between sites
};

// Adds the sums over lanes of row[0 ... used - 1] to `out`, and clears them.
void flush_row(F* row, int used, int length, float* out) {
  for (int i = 0; i < used; i += kLanes) {
    const F sums = lane_sums(row + i);
    std::fill_n(row + i, kLanes, F{});
    if (i + kLanes <= length) {
      store(out + i, load(out + i) + sums);
    } else {
      for (int lane = 0; i + lane < length; ++lane) out[i + lane] += sums[lane];
    }
  }
}

// Samples at ... at + kLanes - 1. Lanes past the last sample hold phi = 0, where everything odd vanishes, pull too.
template <class Net>
void one_vector(const SiteProgram program, const SiteGradient& job, int64_t at, float* table, Workspace& space) {
  const int64_t samples = std::min<int64_t>(kLanes, job.n - at), sites = program.site_count;
  const float mass = job.coefficients[0], lam = job.coefficients[1], hop = job.coefficients[2];
  const F limit = splat<F>(job.limit);
  F *adjoint = space.adjoint.data(), *row = space.row.data();
  Slots slots{space.values.data()};
  Tile tile;
  SiteCursor<Net, F> forwards;
  for (int k = 0; k < sites; ++k) {
    if (k % kLanes == 0) read_tile(job.fields + at * sites, samples, sites, k, tile);
    forwards.advance_sums(program, program.sites[k], slots);
    slots.store(program.sites[k].slot, tile[k % kLanes]);
  }

  Compensated<F> mismatch;
  for (int k = sites - 1; k >= 0; --k) {
    const SiteProgram::Site site = program.sites[k], before = k ? program.sites[k - 1] : SiteProgram::Site{};
    const float* w = program.table + int64_t(k) * program.row;
    SiteCursor<Net, F> cursor{before.updates_end, before.taps_end, before.links_end};
    Conditional<Net, F> net;
    cursor.weigh_taps(program, site, w, slots, net.sum);
    net.evaluate(w);
    const F phi = slots.load(site.slot), phi2 = phi * phi, near = hop * cursor.neighbours(program, site, slots);
    const Differentiable<Net> map(net, w, phi);
    mismatch.add(logarithm(map.half_slope) - 0.5f * map.z * map.z + phi2 * (mass + lam * phi2) + phi * near);

    typename Differentiable<Net>::Gradient own, onward, weights;
    map.template reverse<true>(-map.z, own);
    const F force = std::exchange(adjoint[site.slot], F{}) + own.phi + phi * (2 * mass + 4 * lam * phi2) + near;
    const F pull = minimum(maximum(force * 0.5f / map.half_slope, -limit), limit);
    map.template reverse<true>(-map.z - pull, onward);
    map.template reverse<false>(-pull, weights);

    int used = Net::kTap;
    std::copy_n(weights.row, Net::kTap, row);
    for (int i = before.taps_end; i < site.taps_end; ++i) {
      const int slot = program.taps[i].slot, offset = Net::kTap + program.taps[i].number * Net::kWidth;
      const F value = slots.load(slot);
      F total{};
      LACNF_UNROLL
      for (int j = 0; j < Net::kWidth; ++j) {
        total = fmadd(onward.sum[j], splat<F>(w[offset + j]), total);
        row[offset + j] = weights.sum[j] * value;
      }
      adjoint[slot] += total, used = std::max(used, offset + Net::kWidth);
    }
    flush_row(row, used, program.row, table + int64_t(k) * program.row);
    for (int i = before.links_end; i < site.links_end; ++i) adjoint[program.links[i]] += hop * phi;
    for (int i = site.updates_end - 1; i >= before.updates_end; --i) {
      const SiteProgram::Update step = program.updates[i];
      const F d = std::exchange(adjoint[step.to], F{});
      adjoint[step.a] += d, adjoint[step.b] += step.c * d;
    }
  }
  for (int lane = 0; lane < samples; ++lane) job.mismatch[at + lane] = double(mismatch.value[lane]) - mismatch.error[lane];
}

}  // namespace

template <>
void site_gradient<kIsa>(const SiteProgram& program, int width, const SiteGradient& job, Team& team) {
  const auto run = with_site_net(width, []<class Net>(Net) { return &one_vector<Net>; });
  team.share(job.shards, [&](auto next) {
    Workspace space{std::vector<F>(program.slots), std::vector<F>(program.slots), std::vector<F>(program.row + kLanes)};
    for (int64_t shard; next(shard);)
      for (int64_t at = shard * kLanes; at < job.n && !team.stopped(); at += job.shards * kLanes)
        run(program, job, at, job.table + shard * program.site_count * program.row, space);
  });
}

}  // namespace lacnf
