// The sums that the action and the standard observables are made of.
#pragma once

#include "cpu/classical/pack.h"

namespace lacnf {
namespace {

struct Sums {
  Total squares, fourths, links;

  double action(const Theory& theory, int lane) const {
    return theory.quadratic * squares[lane] + theory.quartic * fourths[lane] - 2 * links[lane];
  }
};

// `slice_sums` receives the sum over each time slice, if d > 1.
template <int kAxes>
Sums measure(const Pack<kAxes>& pack, const Floats* field, Floats* slice_sums = nullptr) {
  Total all_squares, all_fourths, all_links;
  const int slices = kAxes ? pack.theory.shape[0] : 1, rows_in_slice = pack.rows / slices;
  for (int t = 0, row = 0; t < slices; ++t) {
    Total total;
    for (const int end = row + rows_in_slice; row < end; ++row) {
      const Floats* line = field + row * pack.columns;
      const auto around = pack.rows_around(field, row);
      for (int begin = 0; begin < pack.columns; begin += kShortSum) {
        Floats sum{}, squares{}, fourths{}, links{};
        pack.along(line, begin, begin + kShortSum, [&](int x, Floats right) LACNF_LAMBDA {
          const Floats square = line[x] * line[x];
          sum += line[x], squares += square, fourths = fmadd(square, square, fourths);
          links = fmadd(line[x], add_rows<kAxes>(right, around, x), links);
        });
        total += sum, all_squares += squares, all_fourths += fourths, all_links += links;
      }
    }
    if (kAxes && slice_sums) slice_sums[t] = total.rounded();
  }
  return {all_squares, all_fourths, all_links};
}

}  // namespace
}  // namespace lacnf
