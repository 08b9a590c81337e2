// Drawing and log_prob. A thread takes one group of samples at a time, a sample per lane, through the whole lattice.
// The weights are broadcast from the table; the scratch is [slot][sample], and holds about a dozen values per site of a slice.
#include "cpu/site/group.h"
#include "cpu/site/site.h"
#include "cpu/site/tiles.h"
// after the primitives
#include "common/philox.h"
#include "common/site_walk.h"

namespace lacnf {
namespace {

// A group's rows of an array [n][width], visited column by column. A group is V vectors.
template <int V>
struct Rows {
  using F = Pack<Floats, V>;

  float* rows;
  int64_t samples, width;
  Tile tiles[V];

  LACNF_INLINE F get(int column) {
    if (column % kLanes == 0)
      for (int v = 0; v < V; ++v) read_tile(start(v), samples - v * kLanes, width, column, tiles[v]);
    F x;
    LACNF_UNROLL
    for (int v = 0; v < V; ++v) x.part[v] = tiles[v][column % kLanes];
    return x;
  }

  LACNF_INLINE void put(int column, F x) {
    if (!rows) return;
    LACNF_UNROLL
    for (int v = 0; v < V; ++v) tiles[v][column % kLanes] = x.part[v];
    if ((column + 1) % kLanes == 0 || column + 1 == width) flush(column / kLanes * kLanes);
  }

  __attribute__((noinline)) void flush(int column) {
    for (int v = 0; v < V; ++v) write_tile(tiles[v], start(v), samples - v * kLanes, width, column);
  }

  float* start(int v) const { return rows + std::min<int64_t>(v * kLanes, samples) * width; }

  void aim(float* array, int64_t first, int64_t n, int64_t columns) {
    rows = array ? array + first * columns : nullptr, samples = n - first, width = columns;
  }
};

template <int V>
struct Scratch {
  using F = Pack<Floats, V>;

  F* slots;
  Team& team;
  int blocks = 0;

  LACNF_INLINE F load(int slot) const { return slots[slot]; }
  LACNF_INLINE void store(int slot, F x) { slots[slot] = x; }
  LACNF_INLINE bool stopped() { return ++blocks % 1024 == 0 && team.stopped(); }

  // From about L = 48 the table outgrows L2, and the hardware does not foresee that only a row's start is read.
  template <class Net>
  LACNF_INLINE const float* weights(const SiteProgram& program, int site) const {
    const float* later = program.table + int64_t(site + 3 < program.site_count ? site + 3 : site) * program.row;
    LACNF_UNROLL
    for (int i = 0; i < Net::kTap + 13 * Net::kWidth; i += 16) __builtin_prefetch(later + i);
    return program.table + int64_t(site) * program.row;
  }
};

template <int V>
struct Drawing : Scratch<V> {
  using F = Pack<Floats, V>;
  using U = Pack<Words, V>;

  uint64_t key;
  U sample_low, sample_high;
  F noise[4];
  Rows<V> fields, slices;

  __attribute__((noinline)) void refill(uint32_t quad) { normal_quad(key, sample_low, sample_high, U{} + quad, noise); }

  LACNF_INLINE F input(int site) {
    if (site % 4 == 0) refill(site / 4);
    return noise[site % 4];
  }
  LACNF_INLINE void output(int site, F phi) { fields.put(site, phi); }
  LACNF_INLINE void end_slice(int t, F sum) { slices.put(t, sum); }
};

template <int V>
struct Reading : Scratch<V> {
  Rows<V> fields;

  LACNF_INLINE Pack<Floats, V> input(int site) { return fields.get(site); }
};

// out[sample * stride] = total + offset
template <int V>
void write_totals(const Compensated<Pack<Floats, V>>& total, double offset, int64_t samples, double* out, int stride) {
  float value[V * kLanes], error[V * kLanes];
  std::memcpy(value, &total.value, sizeof value), std::memcpy(error, &total.error, sizeof error);
  for (int64_t i = 0; i < std::min<int64_t>(samples, V * kLanes); ++i) out[i * stride] = double(value[i]) - error[i] + offset;
}

// Calls `body(lanes, first sample)` for every group.
template <template <int> class Lanes, int V, class Body>
void for_groups(const SiteProgram& program, int64_t n, Team& team, Body body) {
  // Small lattices go several groups to a claim, so that a claim outweighs starting a thread or sharing a cache line.
  const int64_t claim = V * kLanes * std::max(1, 512 / program.site_count);
  team.share((n + claim - 1) / claim, [&](auto next) {
    std::vector<Pack<Floats, V>> slots(program.slots);
    Lanes<V> lanes{{slots.data(), team}};
    for (int64_t item; next(item);)
      for (int64_t at = item * claim; at < std::min(n, (item + 1) * claim); at += V * kLanes) body(lanes, at);
  });
}

template <int V>
void draw(const SiteProgram& shared, int width, const SiteDraws& job, Team& team) {
  const auto run = with_site_net(width, []<class Net>(Net) {
    return +[](SiteProgram program, Drawing<V>& lanes) { return walk<Net, true, Pack<Floats, V>>(program, lanes); };
  });
  for_groups<Drawing, V>(shared, job.n, team, [&](Drawing<V>& lanes, int64_t at) {
    lanes.key = job.key;
    for (int v = 0; v < V; ++v)
      consecutive(job.first + at + v * kLanes, lanes.sample_low.part[v], lanes.sample_high.part[v]);
    lanes.fields.aim(job.fields, at, job.n, shared.site_count);
    lanes.slices.aim(job.slices, at, job.n, shared.site_count / shared.slice_sites);
    const auto totals = run(shared, lanes);
    write_totals(totals.density, shared.site_count * kLogQPerSite, job.n - at, job.log_q + at, 1);
    for (int i = 0; i < 3 && job.sums; ++i) write_totals(totals.sums[i], 0, job.n - at, job.sums + 3 * at + i, 3);
  });
}

template <int V>
void log_prob(const SiteProgram& shared, int width, int64_t n, const float* fields, double* log_q, Team& team) {
  const auto run = with_site_net(width, []<class Net>(Net) {
    return +[](SiteProgram program, Reading<V>& lanes) { return walk<Net, false, Pack<Floats, V>>(program, lanes); };
  });
  for_groups<Reading, V>(shared, n, team, [&](Reading<V>& lanes, int64_t at) {
    lanes.fields.aim(const_cast<float*>(fields), at, n, shared.site_count);
    write_totals(run(shared, lanes).density, shared.site_count * kLogQPerSite, n - at, log_q + at, 1);
  });
}

}  // namespace

// One vector alone waits on each site's latency, but a few samples get through sooner than in a whole group.
template <>
void site_draw<kIsa>(const SiteProgram& program, int width, const SiteDraws& job, Team& team) {
  (job.n <= kLanes ? draw<1> : draw<kVectors>)(program, width, job, team);
}

template <>
void site_log_prob<kIsa>(const SiteProgram& program, int width, int64_t n, const float* fields, double* log_q, Team& team) {
  (n <= kLanes ? log_prob<1> : log_prob<kVectors>)(program, width, n, fields, log_q, team);
}

}  // namespace lacnf
