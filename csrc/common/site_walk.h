// The site flow's loop over a lattice, shared by the CPU and CUDA. It interprets the program of
// lacnf_fast/backends/site_program.py, so it knows no geometry. A lane is a sample; all lanes follow the same program.
//
// `Lanes` says where one group of lanes keeps its data:
//   F load(int slot), void store(int slot, F)   the scratch, of program.slots values
//   const float* weights<Net>(program, site)    the site's row of the table
//   F input(int site)                           the noise if drawing, else the field; asked for in site order
//   void output(int site, F phi)                only if drawing
//   void end_slice(int t, F sum)                only if drawing: the sum of phi over slice t
//   bool stopped()                              true abandons the walk
#pragma once

#include "common/math.h"
#include "common/site_net.h"

namespace lacnf {

struct SiteProgram {
  struct Site {
    int32_t updates_end, taps_end, links_end, slot;
  };
  struct Update {
    int32_t to, a, b;
    float c;
  };
  struct Tap {
    int32_t slot, number;
  };

  const Site* sites;
  const Update* updates;
  const Tap* taps;
  const int32_t* links;
  const float* table;  // [site_count][row]
  int32_t site_count, slice_sites, slots, row;
};

// A sum that keeps its rounding error (Kahan), to be read in float64 as value - error.
template <class F>
struct Compensated {
  F value{}, error{};

  LACNF_INLINE void add(F term) {
    const F corrected = term - error, next = value + corrected;
    error = (next - value) - corrected, value = next;
  }
};

// log q = density + site_count * kLogQPerSite. `sums` is as in Lattice.sums, and only filled if drawing.
template <class F>
struct SiteTotals {
  Compensated<F> density, sums[3];
};
constexpr double kLogQPerSite = -0.22579135264472744;  // log 2 - log(2 pi) / 2; the 2 is from `half_slope`

// The position in the program's lists, and the steps that read them.
template <class Net, class F>
struct SiteCursor {
  int update = 0, tap = 0, link = 0;

  template <class Lanes>
  LACNF_INLINE void advance_sums(const SiteProgram& program, SiteProgram::Site site, Lanes& lanes) {
    for (; update < site.updates_end; ++update) {
      const SiteProgram::Update step = program.updates[update];
      lanes.store(step.to, fmadd(lanes.load(step.b), splat<F>(step.c), lanes.load(step.a)));
    }
  }

  template <class Lanes>
  LACNF_INLINE void weigh_taps(const SiteProgram& program, SiteProgram::Site site, const float* w, Lanes& lanes,
                               F (&sum)[Net::kWidth]) {
    LACNF_UNROLL
    for (int j = 0; j < Net::kWidth; ++j) sum[j] = F{};
#ifdef __CUDA_ARCH__
#pragma unroll 4  // a GPU does not run ahead, so only this lets the loads overlap
#endif
    for (; tap < site.taps_end; ++tap) {
      const SiteProgram::Tap read = program.taps[tap];
      const F value = lanes.load(read.slot);
      const float* weights = w + Net::kTap + read.number * Net::kWidth;
      LACNF_UNROLL
      for (int j = 0; j < Net::kWidth; ++j) sum[j] = fmadd(value, splat<F>(weights[j]), sum[j]);
    }
  }

  template <class Lanes>
  LACNF_INLINE F neighbours(const SiteProgram& program, SiteProgram::Site site, Lanes& lanes) {
    F total{};
    for (; link < site.links_end; ++link) total = total + lanes.load(program.links[link]);
    return total;
  }
};

template <class Net, bool kDraw, class F, class Lanes>
LACNF_INLINE SiteTotals<F> walk(const SiteProgram& program, Lanes& lanes) {
  constexpr int kBlock = 32;  // plain fp32 sums run over this many sites
  SiteTotals<F> totals;
  SiteCursor<Net, F> cursor;
  F slice_sum{};
  int t = 0, slice_end = program.slice_sites;
  lanes.store(0, F{});

  for (int begin = 0; begin < program.site_count && !lanes.stopped(); begin += kBlock) {
    const int end = begin + kBlock < program.site_count ? begin + kBlock : program.site_count;
    F noise2{}, phi2{}, phi4{}, links{};
    // The product of the slopes is kept as a mantissa and an exponent, so a block takes one logarithm.
    F mantissa = splat<F>(1.0f);
    decltype(to_bits(mantissa)) exponent{};
    for (int k = begin; k < end; ++k) {
      const SiteProgram::Site site = program.sites[k];
      const float* w = lanes.template weights<Net>(program, k);
      const F given = lanes.input(k);
      Conditional<Net, F> net;
      cursor.advance_sums(program, site, lanes);
      cursor.weigh_taps(program, site, w, lanes, net.sum);
      net.evaluate(w);
      F half_slope;
      const F made = transform<kDraw>(net, w, given, half_slope);
      const F z = kDraw ? given : made, phi = kDraw ? made : given;

      noise2 = fmadd(z, z, noise2);
      mantissa = mantissa * half_slope;
      if (k % 2) {
        const auto bits = to_bits(mantissa);
        exponent = exponent + (bits >> 23) - 127u, mantissa = from_bits((bits & 0x007fffffu) | 0x3f800000u);
      }
      if constexpr (kDraw) {
        const F square = phi * phi;
        phi2 = phi2 + square, phi4 = fmadd(square, square, phi4);
        links = fmadd(phi, cursor.neighbours(program, site, lanes), links);
        slice_sum = slice_sum + phi;
        lanes.output(k, phi);
        if (k + 1 == slice_end) lanes.end_slice(t++, slice_sum), slice_sum = F{}, slice_end += program.slice_sites;
      }
      lanes.store(site.slot, phi);  // last, since it may take the slot of a value that this site has read
    }
    const F log_slope = fmadd(signed_value(exponent), splat<F>(0.693147181f), logarithm(mantissa));
    totals.density.add(fmadd(noise2, splat<F>(-0.5f), log_slope));
    if constexpr (kDraw) totals.sums[0].add(phi2), totals.sums[1].add(phi4), totals.sums[2].add(links);
  }
  return totals;
}

}  // namespace lacnf
