// The site flow: a sample per thread, through the whole lattice, on the per-site code that the CPU runs.
//
// All threads follow the same program, so they never diverge, and they read the same weights, which the cache
// broadcasts. The network, the noise and the sums stay in registers. The slots are [slot][sample], the first of them in
// shared memory and the rest in a scratch; either way a warp reads one line. A thread touches only its own.
#include "cuda/launch.h"
// after the primitives
#include "common/philox.h"

namespace lacnf {

extern __shared__ float shared_slots[];

namespace {

struct Slots {
  const SiteJob& job;
  const int64_t row;

  __device__ __forceinline__ float* address(int slot) const {
    return slot < job.on_chip ? shared_slots + slot * kSiteThreads + threadIdx.x
                              : job.scratch + int64_t(slot - job.on_chip) * job.samples + row;
  }
  __device__ __forceinline__ float load(int slot) const { return *address(slot); }
  __device__ __forceinline__ void store(int slot, float x) { *address(slot) = x; }
  __device__ __forceinline__ bool stopped() const { return false; }
};

struct Drawing : Slots {
  const Noise noise;
  float z[4];

  __device__ __forceinline__ float input(int site) {
    const uint64_t sample = noise.first + row;
    if (site % 4 == 0) normal_quad(noise.key, uint32_t(sample), uint32_t(sample >> 32), uint32_t(site / 4), z);
    const float next = z[0];
    z[0] = z[1], z[1] = z[2], z[2] = z[3];  // an index known only at run time would move z out of the registers
    return next;
  }
  __device__ __forceinline__ void output(int site, float phi) {
    if (job.fields) job.fields[row * job.program.site_count + site] = phi;
  }
  __device__ __forceinline__ void end_slice(int t, float sum) {
    job.slices[row * (job.program.site_count / job.program.slice_sites) + t] = sum;
  }
};

struct Reading : Slots {
  __device__ __forceinline__ float input(int site) const { return job.fields[row * job.program.site_count + site]; }
};

__device__ __forceinline__ double total(const Compensated<float>& sum) { return double(sum.value) - sum.error; }

template <class Net, bool kDraw>
__global__ void __launch_bounds__(kSiteThreads) site_kernel(SiteJob job, Noise noise) {
  const int64_t row = thread_index();
  if (row >= job.samples) return;
  SiteTotals<float> totals;
  if constexpr (kDraw) {
    Drawing lanes{{job, row}, noise, {}};
    totals = walk<Net, true, float>(job.program, lanes);
    LACNF_UNROLL
    for (int i = 0; i < 3; ++i) job.sums[3 * row + i] = total(totals.sums[i]);
  } else {
    Reading lanes{{job, row}};
    totals = walk<Net, false, float>(job.program, lanes);
  }
  job.log_q[row] = total(totals.density) + job.program.site_count * kLogQPerSite;
}

template <bool kDraw>
void run(Queue queue, int width, const SiteJob& job, Noise noise) {
  void (*kernel)(SiteJob, Noise);
  with_site_net(width, [&](auto net) { kernel = site_kernel<decltype(net), kDraw>; });
  launch(kernel, queue, job.samples, kSiteThreads, job.on_chip * kSiteThreads * sizeof(float), job, noise);
}

}  // namespace

void site_draw(Queue queue, int width, const SiteJob& job, Noise noise) { run<true>(queue, width, job, noise); }
void site_log_prob(Queue queue, int width, const SiteJob& job) { run<false>(queue, width, job, {}); }

}  // namespace lacnf
