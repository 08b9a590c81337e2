// The loop over time slices. A thread takes a few samples through all slices, as many as keep its activations in cache.

#include <chrono>

#include "cpu/core/core.h"
#include "cpu/slice/network.h"

namespace lacnf::slice {
namespace {

constexpr double kLogRootTwoPi = 0.918938533204672742;

class Stopwatch {
 public:
  explicit Stopwatch(double* seconds) : seconds_(seconds) {}

  // Adds the time since the last lap to a stage.
  void lap(Stage stage) {
    if (!seconds_) return;
    const auto before = std::exchange(last_, Clock::now());
    seconds_[stage] += std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  double* const seconds_;
  Clock::time_point last_ = Clock::now();
};

// The sums of Lattice.sums and those of each slice, for one field.
void measure(const Model& model, const float* phi, double* sums, float* slices) {
  double squares = 0, fourths = 0, links = 0;
  for (int64_t t = 0, length = model.length; t < model.times; ++t) {
    const float *row = phi + t * length, *next = t + 1 < model.times ? row + length : model.periodic ? phi : nullptr;
    double total = 0, left = model.periodic ? row[length - 1] : 0;
    for (int64_t x = 0; x < length; ++x) {
      const double value = row[x], square = value * value;
      total += value, squares += square, fourths += square * square;
      links += value * (std::exchange(left, value) + (next ? next[x] : 0));
    }
    slices[t] = float(total);
  }
  sums[0] = squares, sums[1] = fourths, sums[2] = links;
}

template <class T>
class Worker {
 public:
  Worker(const Model& model, const Job& job, int64_t samples, Team& team)
      : model_(model), job_(job), sites_(model.times * model.length), rows_(model, samples),
        network_(model, rows_, team), x_(rows_.size), frozen_(rows_.size), log_det_(rows_.size),
        scratch_(job.given || job.fields ? 0 : samples * sites_), watch_(job.seconds) {}

  // Samples start ... start + count - 1 of the job. Rows of further samples hold stale values, which go nowhere.
  LACNF_LAYER void process(int64_t start, int64_t count) {
    count_ = count, log_q_ = job_.log_q + start;
    std::fill_n(log_q_, count, -kLogRootTwoPi * sites_);
    if (job_.given) {
      for (int64_t t = 0; t < model_.times; ++t) slice<true>(t, job_.given + start * sites_);
      return;
    }
    float* phi = job_.fields ? job_.fields + start * sites_ : scratch_.data();
    fill_normal<kIsa>(job_.key, job_.first + start, count, sites_, phi);
    watch_.lap(kNoise);
    for (int64_t t = 0; t < model_.times; ++t) {
      slice<false>(t, phi);
      each_site([&](int64_t row, int64_t, int64_t site) { phi[t * model_.length + site] = x_[row]; });
    }
    for (int64_t i = start; job_.sums && i < start + count; ++i, phi += sites_)
      measure(model_, phi, job_.sums + 3 * i, job_.slices + i * model_.times);
    watch_.lap(kMeasure);
  }

 private:
  // `body(row, sample, offset of that site in the first slice of the samples' fields)`
  template <class Body>
  void each_site(Body body) {
    for (int64_t x = 0; x < model_.length; ++x)
      for (int64_t i = 0, row = rows_.of(x); i < count_; ++i) body(row + i, i, i * sites_ + x);
  }

  void read(int64_t t, const float* phi) {
    each_site([&](int64_t row, int64_t, int64_t site) { x_[row] = phi[t * model_.length + site]; });
  }

  void weigh_noise() {
    each_site([&](int64_t row, int64_t i, int64_t) { log_q_[i] -= 0.5 * x_[row] * x_[row]; });
  }

  // Takes slice t of `phi` through the couplings into `x_`. The earlier slices of `phi` are the field's.
  template <bool inverse>
  void slice(int64_t t, const float* phi) {
    if (t > 0) {
      read(t - 1, phi);
      for (int parity : {0, 1}) rows_.fill_halos(parity, x_.data());
      network_.features(t, x_.data());
      watch_.lap(kFeatures);
    }
    read(t, phi);
    if (!inverse) weigh_noise();
    std::ranges::fill(log_det_, 0.0f);
    for (int step = 0; step < model_.depth; ++step) couple<inverse>(t, inverse ? model_.depth - 1 - step : step);
    if (inverse) weigh_noise();
    each_site([&](int64_t row, int64_t i, int64_t) { log_q_[i] -= log_det_[row]; });
    watch_.lap(kTransform);
  }

  template <bool inverse>
  void couple(int64_t t, int i) {
    const int64_t begin = rows_.begin[i % 2], end = rows_.end[i % 2];
    frozen_ = x_;
    std::fill(&frozen_[begin], &frozen_[end], 0.0f);
    for (int parity : {0, 1}) rows_.fill_halos(parity, frozen_.data());
    watch_.lap(kTransform);
    network_.coupling(t, i, frozen_.data());
    watch_.lap(kNetwork);
    for (int64_t row = begin; row < end; row += kLanes) {
      // Bounded as `exponential` bounds its argument, so that the Jacobian is that of the map really applied.
      const Floats unbounded = hyperbolic_tangent(network_.output(i, 0, row)) * model_.s_scale[i];
      const Floats s = minimum(maximum(unbounded, splat<Floats>(-87.0f)), splat<Floats>(87.0f));
      const Floats x = load(&x_[row]), shift = network_.output(i, 1, row);
      store(&x_[row], inverse ? (x - shift) * exponential(-s) : fmadd(x, exponential(s), shift));
      store(&log_det_[row], load(&log_det_[row]) + s);
    }
  }

  const Model& model_;
  const Job& job_;
  const int64_t sites_;
  const Rows rows_;
  Network<T> network_;
  std::vector<float> x_, frozen_, log_det_, scratch_;
  Stopwatch watch_;
  int64_t count_ = 0;
  double* log_q_ = nullptr;
};

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How many samples a thread takes at once: whole tiles where possible, and equal shares for the threads.
int64_t group_size(const Model& model, int64_t n, int threads) {
  constexpr int64_t kGroupRows = 384;       // enough to pay for fetching a wide layer's weights from the last cache
  constexpr int64_t kGroupSites = 1 << 22;  // bounds the scratch fields
  int64_t most = divide_up(kGroupRows, model.length);
  if (most > kRows / 2) most = divide_up(most, kRows) * kRows;
  most = std::min(most, divide_up(kGroupSites, model.times * model.length));
  return divide_up(n, divide_up(n, most * threads) * threads);
}

template <class T>
void share(const Model& model, const Job& job, Team& team) {
  const int64_t size = group_size(model, job.n, team.threads());
  team.share(divide_up(job.n, size), [&](auto next) {
    try {
      Worker<T> worker(model, job, size, team);
      for (int64_t group; next(group);) worker.process(group * size, std::min(size, job.n - group * size));
    } catch (Stopped) {
    }
  });
}

}  // namespace

template <>
int lanes<kIsa>() {
  return kLanes;
}

template <>
void run<kIsa>(const Model& model, const Job& job, Team& team) {
  if (job.n == 0) return;
#if defined(__AVX512BF16__)
  if (model.bf16) return share<Bf16>(model, job, team);
#endif
  share<float>(model, job, team);
}

}  // namespace lacnf::slice
