// The site flow: a few samples per thread, through the whole lattice, on the per-site code that the CPU runs.
//
// All threads follow the same program, so they never diverge, and they read the same weights, which the cache
// broadcasts. The network, the noise and the sums stay in registers. Every array is [item][sample], so a thread reads
// or writes its samples' item in one access, and a warp whole lines. A thread touches only its own.
#include "cuda/launch.h"
// after the primitives
#include "common/pack.h"
#include "common/philox.h"

namespace lacnf {

using F = Pack<float, kSiteSamples>;
using U = Pack<uint32_t, kSiteSamples>;

// Where denormals are flushed, subtracting zero costs an instruction.
template <>
LACNF_INLINE F splat<F>(float x) {
  F all;
  LACNF_UNROLL
  for (int i = 0; i < kSiteSamples; ++i) all.part[i] = x;
  return all;
}

namespace {

// Lets the compiler read four words at a time.
template <class... T>
__device__ __forceinline__ void assume_aligned(const T*&... pointers) {
  ((pointers = static_cast<const T*>(__builtin_assume_aligned(pointers, 16))), ...);
}

struct alignas(sizeof(F)) Item {
  float part[kSiteSamples];
};

template <class To, class From>
__device__ __forceinline__ To converted(const From& from) {
  To to;
  LACNF_UNROLL
  for (int i = 0; i < kSiteSamples; ++i) to.part[i] = from.part[i];
  return to;
}

// A thread's part of an array [item][sample].
struct Column {
  Item* start;
  uint32_t threads;

  __device__ __forceinline__ F get(uint32_t item) const { return converted<F>(Item(start[uint64_t(item) * threads])); }
  __device__ __forceinline__ void put(uint32_t item, F x) { start[uint64_t(item) * threads] = converted<Item>(x); }
};

struct Scratch {
  Column slots, fields;

  __device__ __forceinline__ F load(int slot) const { return slots.get(slot); }
  __device__ __forceinline__ void store(int slot, F x) { slots.put(slot, x); }
  __device__ __forceinline__ bool stopped() const { return false; }
  template <class Net>
  __device__ __forceinline__ const float* weights(const SiteProgram& program, int site) const {
    return program.table + int64_t(site) * (program.row & ~3);
  }
};

struct Drawing : Scratch {
  Column slices;
  bool keeps_fields;
  uint64_t key, first;
  F z[4];

  __device__ __forceinline__ F input(int site) {
    if (site % 4 == 0) {
      U low, high;
      LACNF_UNROLL
      for (int i = 0; i < kSiteSamples; ++i) low.part[i] = uint32_t(first + i), high.part[i] = uint32_t((first + i) >> 32);
      normal_quad(key, low, high, U{} + uint32_t(site / 4), z);
    }
    const F next = z[0];
    z[0] = z[1], z[1] = z[2], z[2] = z[3];  // an index known only at run time would move z out of the registers
    return next;
  }
  __device__ __forceinline__ void output(int site, F phi) {
    if (keeps_fields) fields.put(site, phi);
  }
  __device__ __forceinline__ void end_slice(int t, F sum) { slices.put(t, sum); }
};

struct Reading : Scratch {
  __device__ __forceinline__ F input(int site) const { return fields.get(site); }
};

__device__ __forceinline__ void write_total(const Compensated<F>& total, double offset, double* out) {
  LACNF_UNROLL
  for (int i = 0; i < kSiteSamples; ++i) out[i] = double(total.value.part[i]) - total.error.part[i] + offset;
}

template <class Net, bool kDraw>
__global__ void __launch_bounds__(kSiteThreads, kSiteBlocks) site_kernel(SiteJob job, Noise noise) {
  const uint32_t threads = job.samples / kSiteSamples;
  if (thread_index() >= threads) return;
  const int64_t sample = thread_index() * kSiteSamples;
  const auto column = [&](float* array) { return Column{reinterpret_cast<Item*>(array) + thread_index(), threads}; };
  const Scratch scratch{column(job.scratch), column(job.fields)};
  assume_aligned(job.program.sites, job.program.updates, job.program.taps, job.program.table);
  SiteTotals<F> totals;
  if constexpr (kDraw) {
    Drawing lanes{scratch, column(job.slices), job.fields != nullptr, noise.key, noise.first + sample, {}};
    totals = walk<Net, true, F>(job.program, lanes);
    LACNF_UNROLL
    for (int i = 0; i < 3; ++i) write_total(totals.sums[i], 0, job.sums + int64_t(i) * job.samples + sample);
  } else {
    Reading lanes{scratch};
    totals = walk<Net, false, F>(job.program, lanes);
  }
  write_total(totals.density, job.program.site_count * kLogQPerSite, job.log_q + sample);
}

template <bool kDraw>
void run(Queue queue, int width, const SiteJob& job, Noise noise) {
  void (*kernel)(SiteJob, Noise);
  with_site_net(width, [&](auto net) { kernel = site_kernel<decltype(net), kDraw>; });
  launch(kernel, queue, job.samples / kSiteSamples, kSiteThreads, job, noise);
}

}  // namespace

void site_draw(Queue queue, int width, const SiteJob& job, Noise noise) { run<true>(queue, width, job, noise); }
void site_log_prob(Queue queue, int width, const SiteJob& job) { run<false>(queue, width, job, {}); }

}  // namespace lacnf
