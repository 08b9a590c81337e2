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

  // Fills the halos that the sites of one parity read, in an array with `each` values a row.
  template <class T>
  void fill_halos(int parity, T* values, int64_t each = 1) const {
    const auto fill = [&](int64_t halo, int64_t source) {
      if (periodic) {
        std::copy_n(values + of(source) * each, samples * each, values + of(halo) * each);
      } else {
        std::fill_n(values + of(halo) * each, samples * each, T{});
      }
    };
    if (parity == 0) fill(-1, length - 1);
    if (parity == (length - 1) % 2) fill(length, 0);
  }
};

// Activations, as [block of kLanes channels][row][lane].
template <class T>
class Channels {
 public:
  Channels(const Rows& rows, int blocks) : rows_(rows), blocks_(blocks), lines_(blocks * rows.size) {}

  // A copy that a loop can keep in registers: `view(row, block)` is that row's kLanes values.
  struct View {
    T* data;
    int64_t rows;

    LACNF_INLINE T* operator()(int64_t row, int64_t block) const { return data + (block * rows + row) * kLanes; }
  };

  View view(int first_block = 0) { return {data() + first_block * rows_.size * kLanes, rows_.size}; }
  T* data() { return reinterpret_cast<T*>(lines_.data()); }

  void fill_halos(int parity) {
    for (int block = 0; block < blocks_; ++block) rows_.fill_halos(parity, view(block).data, kLanes);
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
