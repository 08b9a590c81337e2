// The matrix product, a register tile at a time, and the activations that are fused to it.
//
// Lanes are output channels. A tile is kRows rows by one or two vectors, and stays in registers from the bias to the
// activation. Each step loads the weights of one input word and broadcasts that word from every row. A row's sum runs
// in one fixed order wherever the row lies, so no result depends on the batch.
#pragma once

#include <vector>

#include "cpu/simd.h"
#include "cpu/slice/slice.h"
// after the primitives
#include "common/math.h"

#define LACNF_LAMBDA __attribute__((always_inline))
#if defined(__clang__)
#define LACNF_LAYER __attribute__((noinline))
#else
#define LACNF_LAYER __attribute__((noinline, noclone))  // one copy of each layer's loop
#endif

namespace lacnf::slice {
namespace {

// 16 accumulators of 32 registers, or 12 of 16.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRows = 8;
#else
constexpr int kRows = 6;
#endif

LACNF_INLINE Floats multiply_add(const float* word, Floats weights, Floats sum) {
  return fmadd(splat<Floats>(*word), weights, sum);
}

#if defined(__AVX512BF16__)
enum class Bf16 : uint16_t {};

LACNF_INLINE Floats load(const Bf16* from) {
  return Floats(Words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)))) << 16);
}
LACNF_INLINE void store(Bf16* to, Floats x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), __m256i(_mm512_cvtneps_pbh(x)));
}
LACNF_INLINE Floats multiply_add(const Bf16* word, Floats weights, Floats sum) {
  float pair;
  std::memcpy(&pair, word, sizeof pair);
  return _mm512_dpbf16_ps(sum, __m512bh(_mm512_set1_ps(pair)), __m512bh(weights));
}
#endif
using lacnf::load, lacnf::store;

// Where a row's input words lie, from the row's start. It makes taps, blocks of channels and padding one flat loop.
using Offsets = std::vector<int64_t>;

// One of a Matrix's matrices, with the inputs that it reads. Loops take it by value, which keeps it in registers.
template <class T>
struct Product {
  const float* weights;
  int64_t stride;
  const T* rows;
  const int64_t *offsets, *end;

  Product(const Matrix& matrix, int index, const T* rows, const Offsets& words)
      : weights(matrix.at(index)), stride(matrix.stride), rows(rows), offsets(words.data()),
        end(offsets + words.size()) {}
};

template <int V>
struct Tile {
  const int64_t row, vector;
  Floats sum[kRows][V];

  template <class T>
  LACNF_INLINE Tile(const Product<T>& product, int64_t row, int64_t vector) : row(row), vector(vector) {
    const float* bias = product.weights + vector * product.stride;
    each([&](int, int v, Floats& y) LACNF_LAMBDA { y = load(bias + v * kLanes); });
    add(product);
  }

  // `body(row, vector, sum)`, both counted within the tile.
  template <class Body>
  LACNF_INLINE void each(Body body) {
    LACNF_UNROLL
    for (int v = 0; v < V; ++v) {
      LACNF_UNROLL
      for (int r = 0; r < kRows; ++r) body(r, v, sum[r][v]);
    }
  }

  // Without the bias.
  template <class T>
  LACNF_INLINE void add(const Product<T>& product) {
    const float* weights = product.weights + vector * product.stride;
    const T* rows = product.rows + row * kLanes;
    const int64_t* offset = product.offsets;
    do {
      weights += 2 * kLanes;
      const T* word = rows + *offset;
      asm("" : "+r"(word));  // else the compiler keeps a pointer per row, and runs out of registers
      Floats w[V];
      LACNF_UNROLL
      for (int v = 0; v < V; ++v) w[v] = load(weights + v * kLanes);
      LACNF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        LACNF_UNROLL
        for (int v = 0; v < V; ++v) sum[r][v] = multiply_add(word + r * kLanes, w[v], sum[r][v]);
      }
    } while (++offset != product.end);
  }
};

// exp(-x). Narrow models spend a quarter of their time here, and AVX-512 can do it in half the instructions.
LACNF_INLINE Floats decay(Floats x) {
#if defined(__AVX512F__)
  const Floats power = x * -1.44269504f, fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const Floats series =  // a minimax fit of 2^x on [0, 1]
      polynomial(fraction, 1.0f, 0.693151363f, 0.240164153f, 0.0558004471f, 0.00901668762f, 0.00186718286f);
  return _mm512_scalef_ps(series, power);
#else
  return exponential(-x);
#endif
}

// exp(-|y|) - 1. ELU(y) is the larger of y and this, and so is ELU(-y) of -y and this.
LACNF_INLINE Floats elu_tail(Floats y) { return decay(from_bits(to_bits(y) & 0x7fffffffu)) - 1.0f; }
LACNF_INLINE Floats leaky_relu(Floats y) { return maximum(y, y * 0.01f); }
LACNF_INLINE Floats gate(Floats value, Floats y) { return value / (decay(y) + 1.0f); }
LACNF_INLINE Floats hyperbolic_tangent(Floats y) { return gate(splat<Floats>(2.0f), y + y) - 1.0f; }

// Lane r is the sum of the vector at rows + r kLanes, for r < N; each sum is the same tree.
template <int N = kLanes>
LACNF_INLINE Floats row_sums(const float* rows) {
  if constexpr (N == 1) {
    return load(rows);
  } else {
    const Floats a = row_sums<N / 2>(rows), b = row_sums<N / 2>(rows + N / 2 * kLanes);
    return [&]<int... i>(std::integer_sequence<int, i...>) LACNF_LAMBDA {
      return __builtin_shufflevector(a, b, (2 * i)...) + __builtin_shufflevector(a, b, (2 * i + 1)...);
    }(std::make_integer_sequence<int, kLanes>{});
  }
}

}  // namespace
}  // namespace lacnf::slice
