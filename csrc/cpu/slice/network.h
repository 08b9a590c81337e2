// The feature network and the couplings' networks on one slice's rows, with activations stored as T.
// Fields enter through fp32 products in either precision, and sums are always in fp32.
#pragma once

#include "cpu/slice/rows.h"

namespace lacnf::slice {
namespace {

struct Stopped {};

template <class T>
class Network {
 public:
  Network(const Model& model, const Rows& rows, Team& team)
      : model_(model), rows_(rows), team_(team), blocks_(model.projection.vectors), padded_(blocks_ * kLanes),
        h0_(rows, blocks_), h1_(rows, blocks_), h_(rows, blocks_), hidden_(rows, blocks_), celu_(rows, 2 * blocks_),
        from_first_(rows, blocks_), out_(rows, 2) {
    h_.list(site_, 0, model.width);
    for (int i : {0, 1}) {
      for (int step : {-1, 0, 1}) h_.list(window_[i], 0, model.width, rows.distance(i, step));
      for (int sign : {0, 1}) celu_.list(both_signs_[i], sign * padded_ + i * model.half, model.half);
    }
  }

  // The features of slice t >= 1, given the slice before it, with its halos. Slices must come in order.
  void features(int64_t t, const float* previous) {
    stem(t, previous);
    Channels<T>* const in[] = {&h0_, &h1_, &h_, &h_};
    Channels<T>* const skip[] = {nullptr, nullptr, &h1_, &h0_};
    for (int b = 0; b < 4; ++b) {
      for (int parity : {0, 1}) in[b]->fill_halos(parity);
      for (int parity : {0, 1}) enter_block(t, b, parity, *in[b], skip[b]);
      for (int parity : {0, 1}) hide(model_.block_hidden, b, 0, parity);
      for (int parity : {0, 1}) leave_block(b, parity, *in[b], b == 0 ? h1_ : h_);
    }
  }

  // Runs both nets of coupling i, given the slice with its halos and with zeros at the sites to update.
  void coupling(int64_t t, int i, const float* frozen) {
    if (t > 0) {
      for (int parity : {0, 1}) enter_nets(i, parity, frozen);
    } else {
      enter_first_nets(i, frozen);
    }
    for (int net : {0, 1}) {
      for (int parity : {0, 1}) hide(model_.net_hidden, 2 * i + net, net, parity);
      hidden_.fill_halos(i % 2);
      leave_net(i, net);
    }
  }

  // That coupling's output of net 0 or 1, at kLanes updated rows.
  LACNF_INLINE Floats output(int i, int net, int64_t row) {
    return row_sums(out_.view()(row, net)) + model_.net_out_bias[2 * i + net];
  }

 private:
  using View = typename Channels<T>::View;

  // `finish(tile)` on every tile of one parity. The rows stay in the first cache while the weights stream by.
  template <bool paired = false, class Finish>
  LACNF_INLINE void tiles(const Matrix& matrix, int index, Channels<T>& in, const Offsets& words, int parity,
                          Finish finish) {
    constexpr int64_t kRowsPerPoll = 512 * kRows;
    const Product<T> product(matrix, index, in.data(), words);
    const int64_t vectors = matrix.vectors;
    for (int64_t row = rows_.begin[parity], end = rows_.end[parity]; row < end;) {
      if (++rounds_ % 16 == 0 && team_.stopped()) throw Stopped{};
      for (const int64_t pause = std::min(end, row + kRowsPerPoll); row < pause; row += kRows) {
        int64_t vector = 0;
        for (; vector + 2 <= vectors; vector += 2) finish(Tile<2>(product, row, vector));
        if constexpr (!paired)
          if (vector < vectors) finish(Tile<1>(product, row, vector));
      }
    }
  }

  // Adds a convolution of the field, with taps [3][P], at the rows of one parity.
  auto field_conv(const float* taps, const float* field, int parity) const {
    const float *left = field + rows_.distance(parity, -1), *right = field + rows_.distance(parity, 1);
    return [=, padded = padded_](int64_t row, int64_t block, Floats y) LACNF_LAMBDA {
      const float* weights = taps + block * kLanes;
      y = multiply_add(field + row, load(weights + padded), multiply_add(left + row, load(weights), y));
      return multiply_add(right + row, load(weights + 2 * padded), y);
    };
  }

  // Stores ELU(y) and ELU(-y).
  auto celu_store() {
    const View positive = celu_.view(), negative = celu_.view(blocks_);
    return [=](int64_t row, int64_t block, Floats y) LACNF_LAMBDA {
      const Floats tail = elu_tail(y);
      store(positive(row, block), maximum(y, tail)), store(negative(row, block), maximum(-y, tail));
    };
  }

  LACNF_LAYER void stem(int64_t t, const float* previous) {
    const auto cached = from_first_.view();
    const View out = h0_.view();
    for (int64_t x = 0; x < rows_.length; ++x) {
      const int edge = x == 0 ? 0 : x == rows_.length - 1 ? 2 : 1;
      const auto before = field_conv(model_.stem, previous, x & 1);
      const auto first = field_conv(model_.stem + 3 * padded_, previous, x & 1);
      for (int v = 0; v < blocks_; ++v) {
        const Floats bias = load(model_.stem_bias + (3 * t + edge) * padded_ + v * kLanes);
        for (int64_t row = rows_.of(x), end = row + rows_.samples; row < end; ++row) {
          if (t == 1) store(cached(row, v), first(row, v, Floats{}));
          const Floats y = before(row, v, load(cached(row, v)) + bias);
          store(out(row, v), maximum(y, elu_tail(y)));
        }
      }
    }
  }

  LACNF_LAYER void enter_block(int64_t t, int b, int parity, Channels<T>& in, Channels<T>* skip) {
    const int64_t table = (4 * t + b) * model_.block_conv.vectors * kLanes;
    const float *scale = model_.block_scale + table, *shift = model_.block_shift + table;
    const Product<T> skipped(model_.block_skip, b % 2, skip ? skip->data() : nullptr, site_);
    tiles(model_.block_conv, b, in, window_[parity], parity, [=, put = celu_store()](auto&& tile) LACNF_LAMBDA {
      tile.each([&](int, int v, Floats& y) LACNF_LAMBDA {
        y = fmadd(y, load(scale + (tile.vector + v) * kLanes), load(shift + (tile.vector + v) * kLanes));
      });
      if (skipped.rows) tile.add(skipped);
      tile.each([&](int r, int v, Floats y) LACNF_LAMBDA { put(tile.row + r, tile.vector + v, y); });
    });
  }

  // The first layer of both nets of coupling i.
  LACNF_LAYER void enter_nets(int i, int parity, const float* frozen) {
    const auto conv = field_conv(model_.net_conv + 3 * i * padded_, frozen, parity);
    tiles(model_.projection, i, h_, site_, parity, [=, put = celu_store()](auto&& tile) LACNF_LAMBDA {
      tile.each([&](int r, int v, Floats& y) LACNF_LAMBDA { y = conv(tile.row + r, tile.vector + v, y); });
      tile.each([&](int r, int v, Floats y) LACNF_LAMBDA { put(tile.row + r, tile.vector + v, y); });
    });
  }

  // The same on slice 0, whose projections are those of every sample.
  LACNF_LAYER void enter_first_nets(int i, const float* frozen) {
    const auto put = celu_store();
    for (int64_t x = 0; x < rows_.length; ++x) {
      const auto conv = field_conv(model_.net_conv + 3 * i * padded_, frozen, x & 1);
      for (int v = 0; v < blocks_; ++v) {
        const Floats y = load(model_.first_projection + (x * model_.depth + i) * padded_ + v * kLanes);
        for (int64_t row = rows_.of(x), end = row + rows_.samples; row < end; ++row) put(row, v, conv(row, v, y));
      }
    }
  }

  LACNF_LAYER void hide(const Matrix& matrix, int index, int net, int parity) {
    tiles(matrix, index, celu_, both_signs_[net], parity, [out = hidden_.view()](auto&& tile) LACNF_LAMBDA {
      tile.each([&](int r, int v, Floats y) LACNF_LAMBDA { store(out(tile.row + r, tile.vector + v), leaky_relu(y)); });
    });
  }

  // `after` may be `before`, which is read only at the row that is written.
  LACNF_LAYER void leave_block(int b, int parity, Channels<T>& before, Channels<T>& after) {
    const View in = before.view(), out = after.view();
    tiles<true>(model_.block_gate, b, hidden_, site_, parity, [=](Tile<2>&& tile) LACNF_LAMBDA {
      LACNF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats residual = b < 3 ? load(in(tile.row + r, tile.vector / 2)) : Floats{};
        store(out(tile.row + r, tile.vector / 2), gate(tile.sum[r][0], tile.sum[r][1]) + residual);
      }
    });
  }

  // A net's wide convolution and its last layer, at the updated sites alone. The sum over lanes is left to `output`.
  LACNF_LAYER void leave_net(int i, int net) {
    const float* last = model_.net_out + (2 * i + net) * padded_;
    const auto out = out_.view(net);
    tiles<true>(model_.net_gate, 2 * i + net, hidden_, window_[i % 2], i % 2, [=](Tile<2>&& tile) LACNF_LAMBDA {
      const Floats weights = load(last + tile.vector / 2 * kLanes);
      LACNF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        float* sum = out(tile.row + r, 0);
        store(sum, fmadd(gate(tile.sum[r][0], tile.sum[r][1]), weights, tile.vector ? load(sum) : Floats{}));
      }
    });
  }

  const Model& model_;
  const Rows& rows_;
  Team& team_;
  const int blocks_, padded_;
  Channels<T> h0_, h1_, h_, hidden_, celu_;  // h_ ends as the features; celu_ has all of ELU(y), then all of ELU(-y)
  Channels<float> from_first_, out_;
  Offsets site_, window_[2], both_signs_[2];  // a window by parity; celu's output by net
  uint32_t rounds_ = 0;
};

}  // namespace
}  // namespace lacnf::slice
