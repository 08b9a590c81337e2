// The site flow's reverse pass, for training. A lane is a sample. The field is given, so each site is differentiated
// as soon as it is evaluated: the gradients of its weights are summed over lanes into the table, and those of its taps
// go to `adjoint`, which mirrors the slots. A last pass backwards through the updates carries them to the field.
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

// Returns the site's log q, up to a constant. Its gradients go to `row`, `d_sum` and `d_phi`.
template <class Net>
LACNF_INLINE F differentiate(const Conditional<Net, F>& net, const float* w, F phi, F* row, F (&d_sum)[Net::kWidth],
                             F& d_phi) {
  constexpr int kWidth = Net::kWidth, kHeads = Net::kHeads, kStages = Net::kStages;
  F y[kStages], b[kStages], over_p[kStages], over_r[kStages], slope = splat<F>(1.0f), x = phi - net.shift(w, 0);
  LACNF_UNROLL
  for (int i = 0; i < kStages; ++i) {
    b[i] = net.b(w, i);
    const Stage<F> stage = i % 2 ? unroot(x, b[i], w[Net::kQuartic + i]) : root(x, b[i], w[Net::kQuartic + i]);
    y[i] = i % 2 ? x * stage.factor : x;
    over_p[i] = 1.0f / stage.p, over_r[i] = i % 2 ? stage.factor : 1.0f / stage.factor;
    slope = i % 2 ? slope * over_p[i] / over_r[i] : slope * stage.p * over_r[i];
    x = x * stage.factor - net.shift(w, i + 1);
  }

  F d_odd[kWidth] = {}, d_even[kWidth] = {}, d_last{}, d_x = -x;
  const auto back_through_shift = [&](int i) __attribute__((always_inline)) {
    LACNF_UNROLL
    for (int h = 0; h <= kHeads; ++h) {
      row[Net::shift(h, i)] = -d_x * (h < kHeads ? net.odd[kWidth - kHeads + h] : net.input[kWidth - 1]);
      F& d_value = h < kHeads ? d_odd[kWidth - kHeads + h] : d_last;
      d_value = fmadd(-d_x, splat<F>(w[Net::shift(h, i)]), d_value);
    }
  };
  LACNF_UNROLL
  for (int i = kStages - 1; i >= 0; --i) {
    back_through_shift(i + 1);
    // The partial derivatives of u = y r, and of log(du/dy), in y, b and c.
    const F y2 = y[i] * y[i], over_r2 = over_r[i] * over_r[i];
    const F u_b = y[i] * over_r[i], u_c = 0.5f * y2 * u_b;
    const F log_b = over_p[i] - over_r2, common = over_p[i] + log_b;
    const F log_y = w[Net::kQuartic + i] * y[i] * common, log_c = 0.5f * y2 * common;
    F d_b, d_c;
    if (i % 2) {
      d_x = (d_x - log_y) * 0.5f * over_p[i] / over_r[i];
      d_b = -fmadd(d_x, u_b, log_b), d_c = -fmadd(d_x, u_c, log_c);
    } else {
      d_b = fmadd(d_x, u_b, log_b), d_c = fmadd(d_x, u_c, log_c);
      d_x = fmadd(d_x, 2.0f * over_r[i] / over_p[i], log_y);
    }
    const F d_scale = 2.0f * d_b * net.scale(w, i);
    row[Net::kQuartic + i] = d_c, row[Net::kFloor + i] = d_b, row[Net::kBias + i] = d_scale;
    LACNF_UNROLL
    for (int h = 0, j = kWidth - kHeads; h < kHeads; ++h, ++j) {
      row[Net::scale(h, i)] = d_scale * net.even[j];
      d_even[j] = fmadd(d_scale, splat<F>(w[Net::scale(h, i)]), d_even[j]);
    }
  }
  back_through_shift(0);
  d_phi = d_x;

  LACNF_UNROLL
  for (int j = kWidth - 1; j >= 0; --j) {
    F steepness;
    if constexpr (Net::kAct) {
      steepness = 1.5f * maximum(1.0f - net.input[j] * net.input[j], F{});
    } else {
      steepness = (1.0f - net.even[j]) * square_root(maximum(1.0f - net.even[j], F{}));
    }
    F d_input = fmadd(2.0f * net.odd[j], d_even[j], d_odd[j]) * steepness;
    if (j == kWidth - 1) d_input += d_last;
    d_sum[j] = d_input * net.gate[j];
    const F d_gate = d_input * net.sum[j];
    LACNF_UNROLL
    for (int i = 0; i < j; ++i) {
      row[Net::mix(j, i)] = d_sum[j] * net.odd[i], row[Net::mix(j, i) + 1] = d_gate * net.even[i];
      d_odd[i] = fmadd(d_sum[j], splat<F>(w[Net::mix(j, i)]), d_odd[i]);
      d_even[i] = fmadd(d_gate, splat<F>(w[Net::mix(j, i) + 1]), d_even[i]);
    }
  }
  return fmadd(x * -0.5f, x, logarithm(slope));
}

struct Workspace {
  std::vector<F> values, adjoint, row;
};

// Samples at ... at + kLanes - 1.
template <class Net>
void one_vector(const SiteProgram program, const SiteGradient& job, int64_t at, float* table, Workspace& space) {
  const int64_t samples = std::min<int64_t>(kLanes, job.n - at), sites = program.site_count;
  const float mass = job.coefficients[0], lam = job.coefficients[1], hop = job.coefficients[2];
  F weight{}, *adjoint = space.adjoint.data(), *row = space.row.data();
  std::memcpy(&weight, job.weights + at, sizeof(float) * samples);
  Slots slots{space.values.data()};
  SiteCursor<Net, F> cursor;
  Compensated<F> mismatch;
  Tile tile;

  for (int k = 0; k < sites; ++k) {
    const SiteProgram::Site site = program.sites[k];
    const SiteCursor<Net, F> before = cursor;
    const float* w = program.table + int64_t(k) * program.row;
    if (k % kLanes == 0) read_tile(job.fields + at * sites, samples, sites, k, tile);
    const F phi = tile[k % kLanes];
    Conditional<Net, F> net;
    cursor.gather(program, site, w, slots, net.sum);
    net.evaluate(w);
    F d_sum[Net::kWidth], d_phi;
    const F log_q = differentiate(net, w, phi, row, d_sum, d_phi);
    slots.store(site.slot, phi);

    if (job.force) {
      const F near = hop * cursor.neighbours(program, site, slots), phi2 = phi * phi;
      mismatch.add(log_q + phi2 * (mass + lam * phi2) + phi * near);
      adjoint[site.slot] = d_phi + phi * (2 * mass + 4 * lam * phi2) + near;
      for (int i = before.link; i < site.links_end; ++i) adjoint[program.links[i]] += hop * phi;
      for (int i = before.update; i < site.updates_end; ++i) adjoint[program.updates[i].to] = F{};
      for (int i = before.tap; i < site.taps_end; ++i) {
        const float* weights = w + Net::kTap + program.taps[i].number * Net::kWidth;
        F total = adjoint[program.taps[i].slot];
        LACNF_UNROLL
        for (int j = 0; j < Net::kWidth; ++j) total = fmadd(d_sum[j], splat<F>(weights[j]), total);
        adjoint[program.taps[i].slot] = total;
      }
    }

    // `row` is zero outside the taps that the site has.
    int used = Net::kTap;
    LACNF_UNROLL
    for (int j = 0; j < Net::kWidth; ++j) d_sum[j] *= weight;
    for (int i = 0; i < Net::kTap; ++i) row[i] *= weight;
    for (int i = before.tap; i < site.taps_end; ++i) {
      const int offset = Net::kTap + program.taps[i].number * Net::kWidth;
      const F value = slots.load(program.taps[i].slot);
      LACNF_UNROLL
      for (int j = 0; j < Net::kWidth; ++j) row[offset + j] = d_sum[j] * value;
      used = std::max(used, offset + Net::kWidth);
    }
    float* out = table + int64_t(k) * program.row;
    for (int i = 0; i < used; i += kLanes) {
      const F sums = lane_sums(row + i);
      if (i + kLanes <= program.row) {
        store(out + i, load(out + i) + sums);
      } else {
        for (int lane = 0; i + lane < program.row; ++lane) out[i + lane] += sums[lane];
      }
    }
    std::fill(row + Net::kTap, row + used, F{});
  }

  if (!job.force) return;
  for (int i = cursor.update - 1; i >= 0; --i) {
    const SiteProgram::Update step = program.updates[i];
    adjoint[step.a] += adjoint[step.to];
    adjoint[step.b] += step.c * adjoint[step.to];
  }
  for (int k = 0; k < sites; ++k) {
    tile[k % kLanes] = adjoint[program.sites[k].slot];
    if ((k + 1) % kLanes == 0 || k + 1 == sites) write_tile(tile, job.force + at * sites, samples, sites, k / kLanes * kLanes);
  }
  for (int lane = 0; lane < samples; ++lane) job.mismatch[at + lane] = double(mismatch.value[lane]) - mismatch.error[lane];
}

}  // namespace

template <>
void site_gradient<kIsa>(const SiteProgram& program, int width, const SiteGradient& job, Team& team) {
  const auto run = with_site_net(width, []<class Net>(Net) { return &one_vector<Net>; });
  team.share(job.shards, [&](auto next) {
    Workspace space{std::vector<F>(program.slots), std::vector<F>(job.force ? program.slots : 0),
                    std::vector<F>(program.row + kLanes)};
    for (int64_t shard; next(shard);)
      for (int64_t at = shard * kLanes; at < job.n && !team.stopped(); at += job.shards * kLanes)
        run(program, job, at, job.table + shard * program.site_count * program.row, space);
  });
}

}  // namespace lacnf
