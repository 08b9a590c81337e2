// The primitives of common/scalar.h on the widest vectors of the instruction set being compiled.
#pragma once

#include <utility>

#include "common/scalar.h"
#include "cpu/isa.h"

#if defined(__x86_64__)
#pragma GCC diagnostic push
#if !defined(__clang__)  // GCC 12 warns about its own _mm512_undefined_*
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace lacnf {

#if defined(__AVX512F__)
#define LACNF_X86(name) _mm512_##name
constexpr int kLanes = 16;
#elif defined(__AVX2__)
#define LACNF_X86(name) _mm256_##name
constexpr int kLanes = 8;
#else
#if defined(__x86_64__)
#define LACNF_X86(name) _mm_##name
#endif
constexpr int kLanes = 4;
#endif

constexpr Isa kIsa = Isa::LACNF_ISA;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

LACNF_INLINE Floats load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
LACNF_INLINE void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

LACNF_INLINE Words to_bits(Floats x) { return Words(x); }
LACNF_INLINE Floats from_bits(Words bits) { return Floats(bits); }
LACNF_INLINE Floats signed_value(Words word) { return __builtin_convertvector(Ints(word), Floats); }

// 0, 1, 2, ...
LACNF_INLINE Words lane_index() {
  Words index{};
  LACNF_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  return index;
}

// The two words of first, first + 1, ...
LACNF_INLINE void consecutive(uint64_t first, Words& low, Words& high) {
  low = lane_index() + uint32_t(first);
  high = uint32_t(first >> 32) - Words(low < uint32_t(first));
}

LACNF_INLINE Floats fmadd(Floats a, Floats b, Floats c) {
#if defined(__FMA__)
  return LACNF_X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

#if defined(__x86_64__)
LACNF_INLINE Floats minimum(Floats a, Floats b) { return LACNF_X86(min_ps)(a, b); }
LACNF_INLINE Floats maximum(Floats a, Floats b) { return LACNF_X86(max_ps)(a, b); }
LACNF_INLINE Floats square_root(Floats x) { return LACNF_X86(sqrt_ps)(x); }
#else
LACNF_INLINE Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
LACNF_INLINE Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
LACNF_INLINE Floats square_root(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}
#endif

LACNF_INLINE Floats inverse_root(Floats x) {
#if defined(__AVX2__)
#if defined(__AVX512F__)
  const Floats guess = _mm512_rsqrt14_ps(x);
#else
  const Floats guess = _mm256_rsqrt_ps(x);
#endif
  return fmadd(guess * 0.5f, fmadd(-(x * guess), guess, splat<Floats>(1.0f)), guess);  // one Newton step
#else
  return 1.0f / square_root(x);
#endif
}

LACNF_INLINE void wide_multiply(Words a, uint32_t b, Words& high, Words& low) {
#if defined(__x86_64__)
  // The instruction multiplies the even words into 64-bit products, so the odd words take a second one.
  using Longs = long long __attribute__((vector_size(4 * kLanes)));
  const Longs factor = Longs(b - Words{});
  const Words even = Words(LACNF_X86(mul_epu32)(Longs(a), factor));
  const Words odd = Words(LACNF_X86(mul_epu32)(LACNF_X86(srli_epi64)(Longs(a), 32), factor));
  [&]<int... lane>(std::integer_sequence<int, lane...>) __attribute__((always_inline)) {
    low = __builtin_shufflevector(even, odd, (lane % 2 ? kLanes + lane - 1 : lane)...);
    high = __builtin_shufflevector(even, odd, (lane % 2 ? kLanes + lane : lane + 1)...);
  }(std::make_integer_sequence<int, kLanes>{});
#else
  for (int lane = 0; lane < kLanes; ++lane) high[lane] = uint32_t(uint64_t(a[lane]) * b >> 32);
  low = a * b;
#endif
}

}  // namespace lacnf
