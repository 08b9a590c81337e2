// N vectors, or N scalars of a CUDA thread, that act as one lane type. Their instructions interleave, which hides the
// latency from site to site, and they share the reading of the program and its weights.
#pragma once

namespace lacnf {

template <class V, int N>
struct Pack {
  V part[N];

  // Copying vector by vector keeps GCC from moving whole packs through the stack.
  Pack() = default;
  LACNF_INLINE Pack(const Pack& other) { *this = other; }
  LACNF_INLINE Pack& operator=(const Pack& other) {
    LACNF_UNROLL
    for (int i = 0; i < N; ++i) part[i] = other.part[i];
    return *this;
  }
};

template <class V, int N>
LACNF_INLINE V part(const Pack<V, N>& pack, int i) {
  return pack.part[i];
}
LACNF_INLINE float part(float x, int) { return x; }
LACNF_INLINE uint32_t part(uint32_t x, int) { return x; }

// Returns the pack of `expression` for i = 0 ... N - 1. The outer i only serves to name its type.
#define LACNF_EACH(expression)                             \
  [[maybe_unused]] constexpr int i = 0;                    \
  Pack<decltype(expression), N> result;                    \
  LACNF_UNROLL                                             \
  for (int i = 0; i < N; ++i) result.part[i] = expression; \
  return result

#define LACNF_OPERATOR(op)                                         \
  template <class V, int N, class B>                               \
  LACNF_INLINE auto operator op(const Pack<V, N>& a, const B& b) { \
    LACNF_EACH(part(a, i) op part(b, i));                          \
  }
LACNF_OPERATOR(+)
LACNF_OPERATOR(-)
LACNF_OPERATOR(*)
LACNF_OPERATOR(/)
LACNF_OPERATOR(&)
LACNF_OPERATOR(|)
LACNF_OPERATOR(^)

#define LACNF_FUNCTION(name)                                       \
  template <class V, int N, class... Rest>                         \
  LACNF_INLINE auto name(const Pack<V, N>& a, const Rest&... rest) { \
    LACNF_EACH(name(part(a, i), part(rest, i)...));                \
  }
LACNF_FUNCTION(fmadd)
LACNF_FUNCTION(minimum)
LACNF_FUNCTION(maximum)
LACNF_FUNCTION(square_root)
LACNF_FUNCTION(inverse_root)
LACNF_FUNCTION(to_bits)
LACNF_FUNCTION(from_bits)
LACNF_FUNCTION(signed_value)

template <class V, int N>
LACNF_INLINE auto operator-(const Pack<V, N>& a) {
  LACNF_EACH(-part(a, i));
}
template <class V, int N>
LACNF_INLINE auto operator-(float a, const Pack<V, N>& b) {
  LACNF_EACH(a - part(b, i));
}
template <class V, int N>
LACNF_INLINE auto operator>>(const Pack<V, N>& a, int bits) {
  LACNF_EACH(part(a, i) >> bits);
}
template <class V, int N>
LACNF_INLINE auto operator<<(const Pack<V, N>& a, int bits) {
  LACNF_EACH(part(a, i) << bits);
}

template <class V, int N>
LACNF_INLINE void wide_multiply(const Pack<V, N>& a, uint32_t b, Pack<V, N>& high, Pack<V, N>& low) {
  LACNF_UNROLL
  for (int i = 0; i < N; ++i) wide_multiply(a.part[i], b, high.part[i], low.part[i]);
}

#undef LACNF_EACH
#undef LACNF_OPERATOR
#undef LACNF_FUNCTION

}  // namespace lacnf
