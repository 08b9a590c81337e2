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

constexpr int kSiteThreads = 64, kSiteSamples = 4;  // in a block, and in a thread
constexpr int kSiteBlocks = 6;  // on a multiprocessor at once, which grants each thread 168 registers

struct SiteJob {
  SiteProgram program;  // its rows start at multiples of 16 bytes
  int samples;          // a multiple of kSiteSamples
  float* scratch;       // [slots][samples]
  double* log_q;        // [samples]
  double* sums;         // [3][samples]; only for draws
  float* slices;        // [T][samples]; only for draws
  float* fields;        // [N][samples]; may be null for draws
};

void site_draw(Queue, int width, const SiteJob&, Noise);
void site_log_prob(Queue, int width, const SiteJob&);

}  // namespace lacnf
