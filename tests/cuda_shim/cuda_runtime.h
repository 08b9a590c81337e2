// Stands in for the CUDA runtime, so that a host compiler can build csrc/cuda. Device memory is host memory, a stream
// runs each call at once, and every call is reported to __init__.py, which may fail it.
#pragma once

#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

using cudaError_t = int;
using cudaStream_t = struct Stream*;
using cudaLibrary_t = const void*;
using cudaKernel_t = void*;
enum { cudaSuccess = 0 };
enum { cudaMemcpyDeviceToDevice = 3, cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
inline thread_local dim3 blockIdx, blockDim, threadIdx;

extern "C" {
int (*shim_listener)(const char* call, const uint64_t* words);
}

template <class... Words>
cudaError_t report(const char* call, Words... given) {
  const uint64_t words[6] = {uint64_t(given)...};
  return shim_listener(call, words);
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "refused"; }
inline cudaError_t cudaSetDevice(int device) { return report("select", device); }

inline cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, void*, void*, int, void*, void*, int) {
  *library = code;
  return cudaSuccess;
}

inline cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  *kernel = const_cast<void*>(library);
  return report("load", library, name);
}

inline cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, int attribute, int value, int device) {
  return report("grant", kernel, attribute, value, device);
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, cudaStream_t stream) {
  std::memcpy(to, from, bytes);
  return report("queue", stream);
}

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  std::memset(to, value, bytes);
  return report("queue", stream);
}

inline cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                                    cudaStream_t stream) {
  return report("launch", kernel, grid.x, block.x, arguments, shared, stream);
}

// Threads run one after another.
template <class A, class B>
cudaError_t cudaLaunchKernel(void (*kernel)(A, B), dim3 grid, dim3 block, void** arguments, size_t, cudaStream_t stream) {
  blockDim = block;
  for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < block.x; ++threadIdx.x)
      kernel(*static_cast<A*>(arguments[0]), *static_cast<B*>(arguments[1]));
  return report("queue", stream);
}
