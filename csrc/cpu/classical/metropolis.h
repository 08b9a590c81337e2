// A Metropolis sweep in row-major order. The site on the left and the generator stay in registers.
#pragma once

#include "cpu/classical/pack.h"

namespace lacnf {
namespace {

// Returns the number of accepted updates in each lane.
//
// One random word serves a site: its top 10 bits pick one of 1024 steps, placed symmetrically about zero, and the
// other 22 decide. The width is drawn anew for each sweep, so the field is confined to no grid.
template <int kAxes>
Ints metropolis_sweep(Pack<kAxes>& pack, float width) {
  Random random = pack.random;
  const Floats unit = random.jitter(0.03f) * (width * 0x1p-10f);
  const Floats half_quadratic = splat<Floats>(0.5f * pack.theory.quadratic);
  const Floats half_quartic = splat<Floats>(0.5f * pack.theory.quartic);
  Ints accepted{};
  for (int row = 0; row < pack.rows; ++row) {
    Floats* line = &pack.phi[row * pack.columns];
    const auto around = pack.rows_around(pack.phi.data(), row);
    Floats left = pack.across_edge(line[pack.columns - 1]);
    pack.along(line, 0, pack.columns, [&](int x, Floats right) LACNF_LAMBDA {
      const Words word = random.next();
      const Floats old = line[x], step = signed_value(Words(Ints(word) >> 21) | 1u) * unit, trial = old + step;
      const Floats log_u = logarithm(signed_value((word << 1 & 0x7fffffu) | 1u), 23);
      // The action changes by 2 step (slope - left). Only the last two operations wait for the site on the left.
      const Floats well = fmadd(fmadd(old, old, trial * trial), half_quartic, half_quadratic);
      const Floats slope = fmadd(old + trial, well, -add_rows<2 * kAxes>(right, around, x));
      const Floats twice = step + step;
      const Ints accept = fmadd(twice, slope, log_u) < twice * left;
      line[x] = left = accept ? trial : old;
      accepted -= accept;
    });
  }
  pack.random = random;
  return accepted;
}

}  // namespace
}  // namespace lacnf
