// The most multiply-adds that a core can do: the engine's own instruction, with no loads and nothing to wait for.

#include "cpu/slice/tile.h"

namespace lacnf::slice {
namespace {

template <class T>
int64_t spin_on(int64_t rounds) {
  constexpr int kSums = 2 * kRows, kChannels = sizeof(float) / sizeof(T);
  volatile float opaque = 0;
  const T word[kChannels] = {T(int(opaque))};
  Floats sums[kSums], weights = splat<Floats>(opaque);
  for (Floats& sum : sums) sum = splat<Floats>(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    LACNF_UNROLL
    for (Floats& sum : sums) {
#if !defined(__FMA__) && defined(__x86_64__)
      asm volatile("" : "+x"(weights));  // keeps the separate multiplication in the loop
#endif
      sum = multiply_add(word, weights, sum);
    }
  }
  LACNF_UNROLL
  for (Floats& sum : sums) opaque = sum[0];
  return rounds * kSums * kLanes * kChannels;
}

}  // namespace

template <>
int64_t spin<kIsa>(int64_t rounds, [[maybe_unused]] bool bf16) {
#if defined(__AVX512BF16__)
  if (bf16) return spin_on<Bf16>(rounds);
#endif
  return spin_on<float>(rounds);
}

}  // namespace lacnf::slice
