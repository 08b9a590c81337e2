// One site of the site flow, for any lane type F: the cascade of units and the stages of the transform.
// lacnf_fast/flows/site.py is the reference. `w` is the site's row of the table, and is the same in every lane.
#pragma once

#include <stdexcept>

namespace lacnf {

template <int Width>
struct SiteNet {
  static constexpr int kWidth = Width, kHeads = Width < 4 ? 2 : Width / 2, kStages = 3;

  // Offsets into a row.
  static constexpr int kQuartic = 0;
  static constexpr int kFloor = kQuartic + kStages;
  static constexpr int kBias = kFloor + kStages;
  static constexpr int kMix = kBias + kStages;
  static constexpr int kShift = kMix + kWidth * (kWidth - 1);
  static constexpr int kScale = kShift + (kHeads + 1) * (kStages + 1);
  static constexpr int kTap = kScale + kHeads * kStages;

  LACNF_INLINE static constexpr int mix(int unit, int earlier) { return kMix + unit * (unit - 1) + 2 * earlier; }
  LACNF_INLINE static constexpr int shift(int head, int stage) { return kShift + head * (kStages + 1) + stage; }
  LACNF_INLINE static constexpr int scale(int head, int stage) { return kScale + head * kStages + stage; }
};

// Calls `body(Net{})` for the network of that width.
template <class Body>
auto with_site_net(int width, Body body) {
  switch (width) {
    case 2: return body(SiteNet<2>{});
    case 3: return body(SiteNet<3>{});
    case 4: return body(SiteNet<4>{});
    case 6: return body(SiteNet<6>{});
  }
  throw std::invalid_argument("the site kernels are not built for this width");
}

// What a site computes from its taps. Only the gradient kernel reads the intermediate values; elsewhere they stay in
// registers for as long as they are needed.
template <class Net, class F>
struct Conditional {
  static constexpr int kWidth = Net::kWidth, kHeads = Net::kHeads, kStages = Net::kStages;

  F sum[kWidth];  // on entry, the weighted sums of the taps
  F gate[kWidth], input[kWidth], odd[kWidth], even[kWidth];

  LACNF_INLINE void evaluate(const float* w) {
    LACNF_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      gate[j] = splat<F>(1.0f);
      LACNF_UNROLL
      for (int i = 0; i < j; ++i) {
        sum[j] = fmadd(odd[i], splat<F>(w[Net::mix(j, i)]), sum[j]);
        gate[j] = fmadd(even[i], splat<F>(w[Net::mix(j, i) + 1]), gate[j]);
      }
      input[j] = j ? sum[j] * gate[j] : sum[j];
      odd[j] = minimum(maximum(input[j], splat<F>(-1.0f)), splat<F>(1.0f));
      even[j] = odd[j] * odd[j];
    }
  }

  // The odd values that the shifts are made of: the last units' outputs, and the very last one's input.
  LACNF_INLINE F head(int h) const { return h < kHeads ? odd[kWidth - kHeads + h] : input[kWidth - 1]; }

  // Shift 0 comes before the first stage, and shift i + 1 after stage i.
  LACNF_INLINE F shift(const float* w, int i) const {
    F total = head(kHeads) * w[Net::shift(kHeads, i)];
    LACNF_UNROLL
    for (int h = 0; h < kHeads; ++h) total = fmadd(head(h), splat<F>(w[Net::shift(h, i)]), total);
    return total;
  }

  LACNF_INLINE F scale(const float* w, int i) const {
    F total = splat<F>(w[Net::kBias + i]);
    LACNF_UNROLL
    for (int h = 0; h < kHeads; ++h) total = fmadd(even[kWidth - kHeads + h], splat<F>(w[Net::scale(h, i)]), total);
    return total;
  }

  LACNF_INLINE F b(const float* w, int i) const {
    const F s = scale(w, i);
    return fmadd(s, s, splat<F>(w[Net::kFloor + i]));
  }
};

// A stage maps x to x * factor. With u = y r and r = sqrt(2b + c y^2), du/dy = 2p/r where p = b + c y^2.
template <class F>
struct Stage {
  F factor, p;
};

// From y to u: the factor is r.
template <class F>
LACNF_INLINE Stage<F> root(F y, F b, float c) {
  const F p = fmadd(y * c, y, b);
  return {square_root(p + b), p};
}

// From u to y: the factor is 1/r.
template <class F>
LACNF_INLINE Stage<F> unroot(F u, F b, float c) {
  const F p = square_root(fmadd(u * c, u, b * b));
  return {inverse_root(p + b), p};
}

// Noise to phi if kDraw, else phi to noise. `half_slope` becomes (dz/dphi) / 2.
template <bool kDraw, class Net, class F>
LACNF_INLINE F transform(const Conditional<Net, F>& net, const float* w, F x, F& half_slope) {
  constexpr int kStages = Net::kStages;
  F above, below;
  x = kDraw ? x + net.shift(w, kStages) : x - net.shift(w, 0);
  LACNF_UNROLL
  for (int step = 0; step < kStages; ++step) {
    const int i = kDraw ? kStages - 1 - step : step;
    const bool is_root = (i % 2 == 0) != kDraw;
    const Stage<F> stage = is_root ? root(x, net.b(w, i), w[Net::kQuartic + i]) : unroot(x, net.b(w, i), w[Net::kQuartic + i]);
    x = fmadd(x, stage.factor, kDraw ? net.shift(w, i) : -net.shift(w, i + 1));
    // Even stages multiply dz/dphi by 2p/r and odd ones divide it by that. All the divisions are put off to one.
    if (i % 2 == 0) {
      above = step ? above * stage.p : stage.p;
    } else {
      below = kDraw && step == 1 ? stage.p : below * stage.p;
    }
    if (kDraw) {
      above = above * stage.factor;
    } else {
      below = step ? below * stage.factor : stage.factor;
    }
  }
  half_slope = above / below;
  return x;
}

}  // namespace lacnf
