// Elementary functions to fp32 accuracy, for any lane type F. Coefficients are minimax fits.
#pragma once

namespace lacnf {

// c0 + c1 x + c2 x^2 + ...
template <class F, class... Rest>
LACNF_INLINE F polynomial(F x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<F>(c0);
  } else {
    return fmadd(polynomial(x, rest...), x, splat<F>(c0));
  }
}

// log(x 2^-shift), for positive normal x. The relative error is below 3e-7, near 1 too.
template <class F>
LACNF_INLINE F logarithm(F x, uint32_t shift = 0) {
  constexpr uint32_t root_half = 0x3f3504f3u;
  const auto offset = to_bits(x) - root_half;
  const auto exponent = offset & 0xff800000u;
  const F m = from_bits(to_bits(x) - exponent) - 1.0f;
  const F series = polynomial(m, 1.0f, -0.500003234f, 0.333347149f, -0.249712284f, 0.199068833f, -0.172432259f, 0.161804997f, -0.100823724f);
  return fmadd(signed_value(exponent - (shift << 23)), splat<F>(0.693147181f / 8388608.0f), m * series);
}

// exp(x), with x clamped to [-87, 87] so that the result is finite and normal. The relative error is below 3e-7.
template <class F>
LACNF_INLINE F exponential(F x) {
  constexpr float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits
  x = minimum(maximum(x, splat<F>(-87.0f)), splat<F>(87.0f));
  const F shifted = fmadd(x, splat<F>(1.44269504f), splat<F>(rounder));
  const F n = shifted - rounder;
  const F r = fmadd(n, splat<F>(-1.42860677e-6f), fmadd(n, splat<F>(-0.693145752f), x));
  const F series = polynomial(r, 1.0f, 0.999999707f, 0.499991493f, 0.166676365f, 0.0418979645f, 0.00829030804f);
  return from_bits(to_bits(series) + (to_bits(shifted) << 23));
}

// The sine and cosine of (pi/2) u, for |u| <= 1, to 2e-7.
template <class F>
LACNF_INLINE void quarter_turn(F u, F& sine, F& cosine) {
  const F u2 = u * u;
  sine = u * polynomial(u2, 1.57079629f, -0.64596336f, 0.0796884805f, -0.00467222792f, 0.000150820564f);
  cosine = polynomial(u2, 1.0f, -1.23369888f, 0.253653209f, -0.0208139666f, 0.000859690047f);
}

}  // namespace lacnf
