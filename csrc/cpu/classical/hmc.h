// Hybrid Monte Carlo with unit masses and the second-order minimum-norm integrator (Omelyan, Mryglod and Folk,
// Comput. Phys. Commun. 151, 272).
//
// That integrator's drifts all have one length h, so it runs in Verlet's form, which keeps the last two positions
// in place of the momenta: next = 2 now - before + kick h^2 force(now). A drift then writes one array and not two.
#pragma once

#include "cpu/classical/measure.h"

namespace lacnf {
namespace {

template <int kAxes>
class Trajectories {
 public:
  explicit Trajectories(Pack<kAxes>& pack) : pack_(pack), now_(pack.zero_field()), before_(pack.zero_field()) {}

  // Returns -1 in the lanes that accept, and 0 in the others.
  Ints run(int md_steps, float step_size) {
    // A trajectory of fixed length would bring some modes of a nearly free field back to where they began.
    const Floats h = pack_.random.jitter(kJitter) * (0.5f * step_size), h2 = 2.0f * h * h;  // forces come halved
    const Sums old_sums = measure(pack_, pack_.phi.data());
    const Total old_kinetic = launch(h, h2 * (2 * kOuterKick));
    for (int drift = 1; drift < 2 * md_steps && !pack_.stopped(); ++drift) {
      const Floats kick = h2 * (drift % 2 ? 2 - 4 * kOuterKick : 4 * kOuterKick);
      Floats* before = before_.data();
      with_forces(now_.data(), [&](int site, Floats now, Floats force) LACNF_LAMBDA {
        before[site] = now + fmadd(kick, force, now - before[site]);
      });
      now_.swap(before_);
    }
    const Total new_kinetic = land(h, h2 * (2 * kOuterKick));
    const Sums new_sums = measure(pack_, now_.data());

    const Floats log_u = pack_.random.log_uniform();
    Ints accept{};
    LACNF_ROLLED
    for (int lane = 0; lane < kLanes; ++lane) {
      const double gain = old_sums.action(pack_.theory, lane) - new_sums.action(pack_.theory, lane) +
                          0.5 * (old_kinetic[lane] - new_kinetic[lane]);
      accept[lane] = -(std::isfinite(gain) && log_u[lane] < gain);
    }
    for (int site = 0; site < pack_.sites; ++site) pack_.phi[site] = accept ? now_[site] : pack_.phi[site];
    return accept;
  }

 private:
  static constexpr float kOuterKick = 0.1931833f, kJitter = 0.15f;

  // Calls `visit(site, phi, -dS/dphi / 2)` on every site. Successive calls take the rows in opposite orders, so that on
  // a lattice too large for the cache each begins with what is still there.
  template <class Visit>
  LACNF_INLINE void with_forces(const Floats* field, Visit visit) {
    const Floats linear = splat<Floats>(-pack_.theory.quadratic), cubic = splat<Floats>(-2 * pack_.theory.quartic);
    const int columns = pack_.columns, rows = pack_.rows, stride = direction_ = -direction_;
    for (int row = stride > 0 ? 0 : rows - 1; 0 <= row && row < rows; row += stride) {
      const Floats* line = field + row * columns;
      const auto around = pack_.rows_around(field, row);
      Floats left = pack_.across_edge(line[columns - 1]), phi = line[0];
      pack_.along(line, 0, columns, [&](int x, Floats right) LACNF_LAMBDA {
        const Floats force = fmadd(phi, fmadd(phi * phi, cubic, linear), add_rows<2 * kAxes>(left + right, around, x));
        visit(row * columns + x, phi, force);
        left = phi, phi = right;
      });
    }
  }

  // Draws momenta and takes the first drift. Returns the sum of their squares.
  Total launch(Floats h, Floats kick) {
    Random random = pack_.random;
    Floats* now = now_.data();
    for (int site = 0; site < pack_.sites; site += 2) {
      const Words radial = random.next(), angular = random.next();
      Floats second;
      normal_pair(radial, angular, now[site], second);
      if (site + 1 < pack_.sites) now[site + 1] = second;
    }
    pack_.random = random;
    const Total kinetic = sum_of_squares(now);
    with_forces(pack_.phi.data(), [&, before = before_.data()](int site, Floats phi, Floats force) LACNF_LAMBDA {
      before[site] = phi, now[site] = phi + fmadd(kick, force, h * now[site]);
    });
    return kinetic;
  }

  // Returns the sum of the squares of the final momenta.
  Total land(Floats h, Floats kick) {
    Floats* before = before_.data();
    with_forces(now_.data(), [&, inverse = 1.0f / h](int site, Floats now, Floats force) LACNF_LAMBDA {
      before[site] = fmadd(kick, force, now - before[site]) * inverse;
    });
    return sum_of_squares(before);
  }

  Total sum_of_squares(const Floats* values) const {
    Total total;
    for (int begin = 0; begin < pack_.sites; begin += kShortSum) {
      Floats sum{};
      for (int site = begin; site < std::min(begin + kShortSum, pack_.sites); ++site) sum += values[site] * values[site];
      total += sum;
    }
    return total;
  }

  Pack<kAxes>& pack_;
  std::vector<Floats> now_, before_;
  int direction_ = 1;
};

}  // namespace
}  // namespace lacnf
