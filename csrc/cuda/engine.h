// The CUDA back end's entry points. Each queues its work on a stream and returns. Pointers are to device memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/scalar.h"
// after the primitives
#include "common/site_walk.h"

namespace lacnf {

struct Queue {
  int device;
  void* stream;
};

// Samples first ... first + n - 1 of a key.
struct Noise {
  uint64_t key, first;
};

// A cubin that Triton compiled. It stays loaded until the process ends, since queued work may still need it.
struct TritonKernel {
  void* handle;
  int warps, shared_bytes;
};

TritonKernel load_kernel(int device, const std::string& cubin, const std::string& name, int warps, int shared_bytes);

// `arguments` are those after t, each in a word of its own.
struct TritonLaunch {
  TritonKernel kernel;
  int programs;
  std::vector<uint64_t> arguments;
};

// As `SliceJob` of lacnf_fast/backends/gpu_slice.py.
struct SliceJob {
  int samples, times, length;
  float *given, *x;
  double* log_det;
  TritonLaunch features, couplings, totals;
};

void fill_noise(Queue, const SliceJob&, Noise);
void run_slices(Queue, const SliceJob&);

struct SiteJob {
  SiteProgram program;
  int samples, on_chip;  // the first `on_chip` slots are in shared memory
  float* scratch;        // [the other slots][samples]
  double* log_q;         // [samples]
  double* sums;          // [samples][3]; only for draws
  float* slices;         // [samples][T]; only for draws
  float* fields;         // [samples][N]; may be null for draws
};

constexpr int kSiteThreads = 64;
constexpr int kMostOnChip = 48 * 1024 / (kSiteThreads * sizeof(float));  // what any GPU grants a block unasked

void site_draw(Queue, int width, const SiteJob&, Noise);
void site_log_prob(Queue, int width, const SiteJob&);

}  // namespace lacnf
