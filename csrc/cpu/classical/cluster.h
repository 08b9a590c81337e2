// The flip of a cluster of the embedded Ising model (Brower and Tamayo, PRL 62, 1087).
//
// Bonds and clusters are bit masks: each lane of a word holds 32 consecutive sites of a row of that lane's chain. The
// flood fill thus moves 32 sites of every chain at once, and visits only the words that have gained a site.
#pragma once

#include "cpu/classical/pack.h"

namespace lacnf {
namespace {

LACNF_INLINE bool any(Words x) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(x), __m512i(x));
#elif defined(__AVX2__)
  return !_mm256_testz_si256(__m256i(x), __m256i(x));
#else
  return x[0] | x[1] | x[2] | x[3];
#endif
}

template <int kAxes>
class Clusters {
 public:
  explicit Clusters(Pack<kAxes>& pack)
      : pack_(pack), span_((pack.columns + 31) / 32), words_((pack.rows + 1) * span_), pending_(words_.size()) {}

  // Flips every cluster that holds one of `seeds` random sites, and returns the number of flipped sites. The choice
  // depends on the bonds and not on the signs, so any number of seeds is exact.
  Ints flip(int seeds) {
    draw_bonds();
    plant(seeds);
    while (flood<true>() && flood<false>() && !pack_.stopped()) continue;
    return negate();
  }

 private:
  struct Word {
    Words member, right;             // bit i of `right` joins site i to the next one, in this word or not
    std::array<Words, kAxes> ahead;  // bonds to the rows ahead
  };

  int sites_in(int word) const { return std::min(32, pack_.columns - 32 * word); }

  // A bond is on with probability 1 - exp(-4 phi phi'), where that is positive.
  void draw_bonds() {
    Random random = pack_.random;
    for (int row = 0; row < pack_.rows; ++row) {
      const Floats* line = &pack_.phi[row * pack_.columns];
      const auto around = pack_.rows_around(pack_.phi.data(), row);
      for (int i = 0; i < span_; ++i) {
        Word word{};
        Words bit = Words{} + 1u;
        pack_.along(line, 32 * i, 32 * i + sites_in(i), [&](int x, Floats right) LACNF_LAMBDA {
          const Floats pull = line[x] * -4.0f;
          word.right = pull * right < random.log_uniform() ? word.right | bit : word.right;
          LACNF_UNROLL
          for (int axis = 0; axis < kAxes; ++axis)
            word.ahead[axis] = pull * around[axis][x] < random.log_uniform() ? word.ahead[axis] | bit : word.ahead[axis];
          bit += bit;
        });
        words_[row * span_ + i] = word;
      }
    }
    pack_.random = random;
  }

  void plant(int seeds) {
    for (int seed = 0; seed < seeds; ++seed) {
      const Words row = pack_.random.below(pack_.rows), x = pack_.random.below(pack_.columns);
      const Words at = row * uint32_t(span_) + (x >> 5), bit = (Words{} + 1u) << (x & 31u);
      for (int lane = 0; lane < kLanes; ++lane) words_[at[lane]].member[lane] |= bit[lane], pending_[at[lane]] = true;
    }
  }

  // The sites of a word that `bonds` within it join to `member`.
  static LACNF_INLINE Words fill(Words member, Words bonds, int sites) {
    member |= ((member & bonds) + bonds) ^ bonds;  // the carry runs up each unbroken line of bonds
    for (int reach = 1; reach < sites; bonds &= bonds >> reach, reach *= 2) member |= (member >> reach) & bonds;
    return member;
  }

  // One pass over the pending words. Returns whether any cluster grew.
  template <bool kForward>
  bool flood() {
    Word* const words = words_.data();
    bool grew = false;
    const auto join = [&](int at, Words reached) LACNF_LAMBDA {
      const bool fresh = any(reached & ~words[at].member);
      words[at].member |= reached;
      pending_[at] |= fresh, grew |= fresh;
    };
    const int rows = pack_.rows, span = span_;
    for (int r = 0; r < rows; ++r) {
      const int row = kForward ? r : rows - 1 - r;
      for (int w = 0; w < span; ++w) {
        const int i = kForward ? w : span - 1 - w, at = row * span + i;
        if (!pending_[at]) continue;
        pending_[at] = false;
        Word& word = words[at];
        const int top = sites_in(i) - 1, next = i + 1 < span ? i + 1 : 0, previous = (i ? i : span) - 1;
        const Words member = word.member = fill(word.member, word.right & ((1u << top) - 1), top + 1);
        for (int axis = 0; axis < kAxes; ++axis) {
          const int behind = pack_.neighbours[row][kAxes + axis] * span + i;
          join(pack_.neighbours[row][axis] * span + i, member & word.ahead[axis]);
          join(behind, member & words[behind].ahead[axis]);
        }
        join(row * span + next, (member & word.right) >> top);
        join(row * span + previous, (member << 31 >> (32 - sites_in(previous))) & words[row * span + previous].right);
      }
    }
    return grew;
  }

  Ints negate() {
    Words count{};
    for (int row = 0; row < pack_.rows; ++row) {
      for (int i = 0; i < span_; ++i) {
        Floats* phi = &pack_.phi[row * pack_.columns + 32 * i];
        Words member = words_[row * span_ + i].member;
        for (int x = 0, sites = sites_in(i); x < sites; ++x, member >>= 1) {
          phi[x] = from_bits(to_bits(phi[x]) ^ (member << 31));
          count += member & 1u;
        }
      }
    }
    return Ints(count);
  }

  Pack<kAxes>& pack_;
  const int span_;                 // words in a row
  std::vector<Word> words_;        // with a row of no bonds past an open edge
  std::vector<uint16_t> pending_;  // whether a word has sites that it has not passed on; a char would alias everything
};

}  // namespace
}  // namespace lacnf
