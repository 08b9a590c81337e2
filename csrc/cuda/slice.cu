// The slice flow: its noise, and the loop that launches Triton's kernels slice after slice.
#include "cuda/launch.h"
// after the primitives
#include "common/philox.h"

namespace lacnf {
namespace {

struct Rows {
  float* values;  // [samples][sites]
  int samples, sites;
};

// A thread makes four sites of one sample.
__global__ void noise_kernel(Rows rows, Noise noise) {
  const int quads = (rows.sites + 3) / 4;
  const int64_t row = thread_index() / quads;
  const int quad = int(thread_index() - row * quads);
  if (row >= rows.samples) return;
  const uint64_t sample = noise.first + row;
  float z[4];
  normal_quad(noise.key, uint32_t(sample), uint32_t(sample >> 32), uint32_t(quad), z);
  LACNF_UNROLL
  for (int i = 0; i < 4; ++i)
    if (4 * quad + i < rows.sites) rows.values[row * rows.sites + 4 * quad + i] = z[i];
}

// The runtime reads as many bytes of each argument as the kernel declares, so on these little-endian hosts a 64-bit
// word serves for a 32-bit integer too.
class Launcher {
 public:
  Launcher(const TritonLaunch& launch, cudaStream_t stream) : launch_(launch), stream_(stream) {
    addresses_.push_back(&t_);
    for (const uint64_t& word : launch.arguments) addresses_.push_back(const_cast<uint64_t*>(&word));
    // Triton appends two pointers, to a global and a profiler's scratch, which these kernels do not use. The null
    // after them marks the end of the list.
    addresses_.insert(addresses_.end(), {&no_scratch_, &no_scratch_, nullptr});
  }
  Launcher(const Launcher&) = delete;

  void operator()(int t) {
    t_ = t;
    const TritonKernel& kernel = launch_.kernel;
    check(cudaLaunchKernel(static_cast<const void*>(kernel.handle), dim3(launch_.programs), dim3(32 * kernel.warps),
                           addresses_.data(), kernel.shared_bytes, stream_),
          "launch a Triton kernel");
  }

 private:
  const TritonLaunch& launch_;
  const cudaStream_t stream_;
  uint64_t t_ = 0, no_scratch_ = 0;
  std::vector<void*> addresses_;
};

}  // namespace

TritonKernel load_kernel(int device, const std::string& cubin, const std::string& name, int warps, int shared_bytes) {
  stream_of({device, nullptr});
  const auto* image = new std::string(cubin);  // never freed: the driver may load it lazily
  cudaLibrary_t library;
  cudaKernel_t kernel;
  check(cudaLibraryLoadData(&library, image->data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a cubin");
  check(cudaLibraryGetKernel(&kernel, library, name.c_str()), "find a kernel in its cubin");
  check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes, device),
        "grant a kernel its shared memory");
  return {kernel, warps, shared_bytes};
}

void fill_noise(Queue queue, const SliceJob& job, Noise noise) {
  const Rows rows{job.given, job.samples, job.times * job.length};
  launch(noise_kernel, queue, int64_t(rows.samples) * ((rows.sites + 3) / 4), 256, rows, noise);
}

void run_slices(Queue queue, const SliceJob& job) {
  const cudaStream_t stream = stream_of(queue);
  const size_t rows = size_t(job.samples) * job.length;
  check(cudaMemcpyAsync(job.x, job.given, rows * job.times * sizeof(float), cudaMemcpyDeviceToDevice, stream), "copy");
  check(cudaMemsetAsync(job.log_det, 0, rows * sizeof(double), stream), "clear a buffer");
  Launcher features(job.features, stream), couplings(job.couplings, stream), totals(job.totals, stream);
  for (int t = 0; t < job.times; ++t) {
    if (t) features(t);
    couplings(t);
  }
  totals(job.times);
}

}  // namespace lacnf
