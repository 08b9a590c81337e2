// The primitives that shared code is written in, for one lane: a CUDA thread, or a scalar on the host.
// cpu/simd.h overloads them for vectors. Include one of the two before any other header of this folder.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define LACNF_INLINE __host__ __device__ __forceinline__
#define LACNF_UNROLL _Pragma("unroll")
#else
#define LACNF_INLINE inline __attribute__((always_inline))
#define LACNF_UNROLL _Pragma("GCC unroll 32")
#endif

namespace lacnf {

// c + a b. Vectors on a CPU with no fused instruction round twice.
LACNF_INLINE float fmadd(float a, float b, float c) { return ::fmaf(a, b, c); }
LACNF_INLINE float minimum(float a, float b) { return ::fminf(a, b); }
LACNF_INLINE float maximum(float a, float b) { return ::fmaxf(a, b); }
LACNF_INLINE float square_root(float x) { return ::sqrtf(x); }

// 1 / sqrt(x), to about 2 ulp.
LACNF_INLINE float inverse_root(float x) {
#ifdef __CUDA_ARCH__
  return ::rsqrtf(x);
#else
  return 1.0f / ::sqrtf(x);
#endif
}

LACNF_INLINE uint32_t to_bits(float x) {
  uint32_t bits;
  ::memcpy(&bits, &x, sizeof bits);
  return bits;
}

LACNF_INLINE float from_bits(uint32_t bits) {
  float x;
  ::memcpy(&x, &bits, sizeof x);
  return x;
}

// The value of a word read as a signed integer.
LACNF_INLINE float signed_value(uint32_t word) { return float(int32_t(word)); }

LACNF_INLINE void wide_multiply(uint32_t a, uint32_t b, uint32_t& high, uint32_t& low) {
  const uint64_t product = uint64_t(a) * b;
  high = uint32_t(product >> 32), low = uint32_t(product);
}

// x in every lane of an F. Subtracting +0 is the identity on every float, so no instruction is left of it.
template <class F>
LACNF_INLINE F splat(float x) {
  return x - F{};
}

}  // namespace lacnf
