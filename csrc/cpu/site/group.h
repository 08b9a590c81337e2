// A thread's samples in flight: as many as the registers can accumulate taps for.
#pragma once

#include "cpu/simd.h"
// after the primitives
#include "common/pack.h"

namespace lacnf {

constexpr int kVectors = kLanes == 16 ? 4 : 2, kGroup = kVectors * kLanes;
using GroupFloats = Pack<Floats, kVectors>;
using GroupWords = Pack<Words, kVectors>;

}  // namespace lacnf
