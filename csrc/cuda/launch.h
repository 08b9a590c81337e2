// Checked calls of the CUDA runtime. There is no <<< >>> in this folder, so that a host compiler can build it too.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/engine.h"

namespace lacnf {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(status));
}

// This module has a runtime of its own, which shares each device's primary context with PyTorch's.
inline cudaStream_t stream_of(Queue queue) {
  check(cudaSetDevice(queue.device), "select the device");
  return static_cast<cudaStream_t>(queue.stream);
}

// Runs `kernel(job, noise)` on at least `threads` threads.
template <class Job>
void launch(void (*kernel)(Job, Noise), Queue queue, int64_t threads, int block, Job job, Noise noise) {
  void* arguments[] = {&job, &noise};
  const dim3 grid(unsigned((threads + block - 1) / block));
  check(cudaLaunchKernel(kernel, grid, dim3(block), arguments, 0, stream_of(queue)), "launch a kernel");
}

__device__ __forceinline__ int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

}  // namespace lacnf
