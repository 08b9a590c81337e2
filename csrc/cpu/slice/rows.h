// How one time slice of a few samples lies in memory.
//
// A row is one site of one sample. Rows go [parity of the site][site / 2][sample], so the sites that a coupling updates
// are contiguous, and their neighbours are at fixed distances. The sites -1 and L are halos, which hold the other end
// or zeros. Tiles and vectors may run past a parity's last row, into its halo and some slack.
#pragma once

#include <algorithm>

#include "cpu/slice/tile.h"

namespace lacnf::slice {
namespace {

struct Rows {
  int64_t length, samples;
  bool periodic;
  int64_t begin[2], end[2], size;

  Rows(const Model& model, int64_t samples) : length(model.length), samples(samples), periodic(model.periodic) {
    const int64_t room = (length / 2 + 1) * samples + std::max(kRows, kLanes);
    begin[0] = 0, end[0] = (length + 1) / 2 * samples;
    begin[1] = room + samples, end[1] = begin[1] + length / 2 * samples;
    size = (begin[1] + room) | 1;  // odd, so that blocks of channels fall on different cache sets
  }

  // The first row of site x, for -1 <= x <= L.
  int64_t of(int64_t x) const { return begin[x & 1] + (x >> 1) * samples; }

  // From a row of this parity to the same sample's row `step` sites on.
  int64_t distance(int parity, int step) const { return of(parity + step) - of(parity); }

  // Of an array with `each` values a row.
  template <class T>
  void fill_halos(T* values, int64_t each = 1) const {
    for (const auto& [halo, source] : {std::pair{of(-1), of(length - 1)}, std::pair{of(length), of(0)}}) {
      if (periodic) {
        std::copy_n(values + source * each, samples * each, values + halo * each);
      } else {
        std::fill_n(values + halo * each, samples * each, T{});
      }
    }
  }
};

// Activations, as [block of kLanes channels][row][lane].
template <class T>
class Channels {
 public:
  Channels(const Rows& rows, int blocks) : rows_(rows), blocks_(blocks), lines_(blocks * rows.size) {}

  T* at(int64_t row, int block = 0) { return lines_[block * rows_.size + row].lane; }

  void fill_halos() {
    for (int block = 0; block < blocks_; ++block) rows_.fill_halos(at(0, block), kLanes);
  }

  // Appends the words of `count` channels from `first` on, in the row that is `distance` away.
  void list(Offsets& offsets, int first, int count, int64_t distance = 0) const {
    for (int channel = first; channel < first + count; channel += sizeof(float) / sizeof(T))
      offsets.push_back((channel / kLanes * rows_.size + distance) * kLanes + channel % kLanes);
  }

 private:
  struct alignas(sizeof(T) * kLanes) Line {
    T lane[kLanes];
  };

  const Rows& rows_;
  const int blocks_;
  std::vector<Line> lines_;
};

}  // namespace
}  // namespace lacnf::slice
