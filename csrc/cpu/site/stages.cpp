// Parts of the fused site kernel, each run alone for `lacnf profile`. As in the kernel, a site waits for the one before.
#include "cpu/site/group.h"
#include "cpu/site/site.h"
// after the primitives
#include "common/philox.h"
#include "common/site_walk.h"

namespace lacnf {
namespace {

template <class Net>
GroupFloats through_sites(const SiteProgram& program, bool with_transform, GroupFloats x) {
  for (int64_t k = 0; k < program.site_count; ++k) {
    const float* w = program.table + k * program.row;
    Conditional<Net, GroupFloats> net;
    LACNF_UNROLL
    for (int j = 0; j < Net::kWidth; ++j) net.sum[j] = x + float(j);
    net.evaluate(w);
    x = net.odd[Net::kWidth - 1];
    if (with_transform) {
      GroupFloats slope;
      x = transform<true>(net, w, x, slope);
      x = (x + slope) * 0.1f;
    }
  }
  return x;
}

}  // namespace

template <>
float site_stage<kIsa>(const SiteProgram& program, int width, SiteStage stage, int64_t n) {
  const auto run = with_site_net(width, []<class Net>(Net) { return &through_sites<Net>; });
  GroupWords sample;
  GroupFloats x{}, z[4];
  for (int64_t at = 0; at < n; at += kGroup) {
    for (int v = 0; v < kVectors; ++v) sample.part[v] = lane_index() + uint32_t(at + v * kLanes);
    if (stage != SiteStage::noise) x = run(program, stage == SiteStage::network_and_transform, x);
    for (uint32_t quad = 0; stage == SiteStage::noise && 4 * quad < uint32_t(program.site_count); ++quad) {
      normal_quad(at, sample, sample, GroupWords{} + quad, z);
      x = x + z[0] + z[1] + z[2] + z[3];
    }
  }
  float total = 0;
  for (int i = 0; i < kGroup; ++i) total += x.part[i / kLanes][i % kLanes];
  return total;
}

}  // namespace lacnf
