// As many chains as a vector has lanes. A field is [rows][columns] vectors: columns run along the last axis, and
// rows over the other kAxes = d - 1 axes in row-major order. Lanes never mix, so a chain does not depend on its pack.
#pragma once

#include <array>
#include <vector>

#include "cpu/classical/classical.h"
#include "cpu/classical/random.h"

namespace lacnf {
namespace {

// Sums over the lattice add fp32 sums of at most kShortSum terms in fp64.
constexpr int kShortSum = 32;

class Total {
 public:
  LACNF_INLINE void operator+=(Floats x) {
    [&]<int... lane>(std::integer_sequence<int, lane...>) {
      low_ += __builtin_convertvector(__builtin_shufflevector(x, x, lane...), Doubles);
      high_ += __builtin_convertvector(__builtin_shufflevector(x, x, (kLanes / 2 + lane)...), Doubles);
    }(std::make_integer_sequence<int, kLanes / 2>{});
  }

  LACNF_INLINE double operator[](int lane) const { return (lane < kLanes / 2 ? low_ : high_)[lane % (kLanes / 2)]; }

  LACNF_INLINE Floats rounded() const {
    return [&]<int... lane>(std::integer_sequence<int, lane...>) {
      return __builtin_shufflevector(__builtin_convertvector(low_, Half), __builtin_convertvector(high_, Half), lane...);
    }(std::make_integer_sequence<int, kLanes>{});
  }

 private:
  using Half = float __attribute__((vector_size(2 * kLanes)));
  using Doubles = double __attribute__((vector_size(4 * kLanes)));
  Doubles low_{}, high_{};
};

template <int kAxes>
struct Pack {
  // A row's neighbours: those ahead along each axis, then those behind.
  template <class T>
  using Around = std::array<T, 2 * kAxes>;

  const Theory& theory;
  Team& team;
  const int columns;
  int rows = 1, sites;
  std::vector<Around<int>> neighbours;  // past an open edge: the row `rows`, which every field keeps at zero
  std::vector<Floats> phi;
  Random random;

  Pack(const Theory& theory, Team& team) : theory(theory), team(team), columns(theory.shape.back()) {
    for (int axis = 0; axis < kAxes; ++axis) rows *= theory.shape[axis];
    sites = rows * columns;
    neighbours.resize(rows);
    for (int axis = kAxes - 1, stride = 1; axis >= 0; stride *= theory.shape[axis--]) {
      const int extent = theory.shape[axis], wrap = (extent - 1) * stride;
      for (int row = 0; row < rows; ++row) {
        const int at = row / stride % extent;
        neighbours[row][axis] = at < extent - 1 ? row + stride : theory.periodic ? row - wrap : rows;
        neighbours[row][kAxes + axis] = at > 0 ? row - stride : theory.periodic ? row + wrap : rows;
      }
    }
    phi = zero_field();
  }

  std::vector<Floats> zero_field() const { return std::vector<Floats>(sites + (kAxes && !theory.periodic ? columns : 0)); }

  LACNF_INLINE Around<const Floats*> rows_around(const Floats* field, int row) const {
    Around<const Floats*> around;
    for (int i = 0; i < 2 * kAxes; ++i) around[i] = field + neighbours[row][i] * columns;
    return around;
  }

  // What a site at one end of a row sees of `other_end`.
  LACNF_INLINE Floats across_edge(Floats other_end) const { return theory.periodic ? other_end : Floats{}; }

  // Calls `visit(x, right)` on the columns begin ... end - 1 of `line`, with the neighbour at x + 1 as it is by then.
  template <class Visit>
  LACNF_INLINE void along(const Floats* line, int begin, int end, Visit visit) const {
    const int last = columns - 1;
    for (int x = begin, inner = std::min(end, last); x < inner; ++x) visit(x, line[x + 1]);
    if (end > last) visit(last, across_edge(line[0]));
  }

  // Asked after each pass over the lattice. On small lattices, reading the clock would cost as much as the pass.
  bool stopped() {
    if ((unpolled_ += sites) >= 1 << 16) unpolled_ = 0, stopped_ = team.stopped();
    return stopped_;
  }

 private:
  int unpolled_ = 0;
  bool stopped_ = false;
};

#define LACNF_LAMBDA __attribute__((always_inline))
#define LACNF_ROLLED _Pragma("GCC unroll 1")  // unrolling would only lengthen the build

// `sum` plus column x of the first `count` rows around.
template <int count, class Rows>
LACNF_INLINE Floats add_rows(Floats sum, const Rows& around, int x) {
  for (int i = 0; i < count; ++i) sum += around[i][x];
  return sum;
}

}  // namespace
}  // namespace lacnf
