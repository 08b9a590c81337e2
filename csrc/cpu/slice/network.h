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
    block(t, 0, h0_, nullptr, h1_);
    block(t, 1, h1_, nullptr, h_);
    block(t, 2, h_, &h1_, h_);
    block(t, 3, h_, &h0_, h_);
  }

  // Runs both nets of coupling i, given the slice with its halos and with zeros at the sites to update.
  void coupling(int64_t t, int i, const float* frozen) {
    if (t > 0) {
      enter(i, frozen);
    } else {
      enter_first(i, frozen);
    }
    for (int net : {0, 1}) {
      hide(model_.net_hidden, 2 * i + net, both_signs_[net]);
      hidden_.fill_halos();
      leave(2 * i + net, i % 2, out_.at(0, net));
    }
  }

  // That coupling's output of net 0 or 1, at kLanes updated rows.
  Floats output(int i, int net, int64_t row) { return row_sums(out_.at(row, net)) + model_.net_out_bias[2 * i + net]; }

 private:
  // `body<V>(row, vector)` on every tile of one parity. The rows stay in the first cache while the weights stream by.
  template <class Body>
  LACNF_INLINE void tiles(int parity, int vectors, Body body) {
    for (int64_t row = rows_.begin[parity], end = rows_.end[parity]; row < end; row += kRows) {
      if (++tiles_ % 1024 == 0 && team_.stopped()) throw Stopped{};
      int vector = 0;
      for (; vector + 2 <= vectors; vector += 2) body.template operator()<2>(row, vector);
      if (vector < vectors) body.template operator()<1>(row, vector);
    }
  }

  // A convolution of the field, with taps [3][P].
  struct Taps {
    Floats weight[3];
    int64_t left, right;

    LACNF_INLINE Floats add(const float* field, Floats y) const {
      y = multiply_add(field + left, weight[0], y);
      return multiply_add(field + right, weight[2], multiply_add(field, weight[1], y));
    }
  };

  LACNF_INLINE Taps taps(const float* weights, int parity, int vector) const {
    weights += vector * kLanes;
    return {{load(weights), load(weights + padded_), load(weights + 2 * padded_)},
            rows_.distance(parity, -1), rows_.distance(parity, 1)};
  }

  LACNF_INLINE static void store_celu(T* positive, T* negative, Floats y) {
    const Floats tail = elu_tail(y);
    store(positive, maximum(y, tail)), store(negative, maximum(-y, tail));
  }

  void stem(int64_t t, const float* previous) {
    for (int v = 0; v < blocks_; ++v) {
      for (int64_t x = 0; x < rows_.length; ++x) {
        const int edge = x == 0 ? 0 : x == rows_.length - 1 ? 2 : 1;
        const Floats bias = load(model_.stem_bias + (3 * t + edge) * padded_ + v * kLanes);
        const Taps before = taps(model_.stem, x & 1, v), first = taps(model_.stem + 3 * padded_, x & 1, v);
        const int64_t row = rows_.of(x), samples = rows_.samples;
        float* cached = from_first_.at(row, v);
        T* out = h0_.at(row, v);
        for (int64_t r = 0; r < samples; ++r) {
          if (t == 1) store(cached + r * kLanes, first.add(previous + row + r, Floats{}));
          const Floats y = before.add(previous + row + r, load(cached + r * kLanes) + bias);
          store(out + r * kLanes, maximum(y, elu_tail(y)));
        }
      }
    }
  }

  // `out` may be `in`, which the last layer reads only at the row that it writes.
  void block(int64_t t, int b, Channels<T>& in, Channels<T>* skip, Channels<T>& out) {
    in.fill_halos();
    const Matrix &conv = model_.block_conv, &gates = model_.block_gate;
    const int64_t table = (4 * t + b) * conv.vectors * kLanes;
    for (int parity : {0, 1}) {
      tiles(parity, conv.vectors, [&]<int V>(int64_t row, int vector) LACNF_LAMBDA {
        Tile<V> tile(conv, b, vector);
        tile.add(conv, b, vector, in.at(row), window_[parity]);
        tile.each([&](int, int v, Floats& y) LACNF_LAMBDA {
          const int64_t channel = table + (vector + v) * kLanes;
          y = fmadd(y, load(model_.block_scale + channel), load(model_.block_shift + channel));
        });
        if (skip) tile.add(model_.block_skip, b - 2, vector, skip->at(row), site_);
        T *positive = celu_.at(row, vector), *negative = celu_.at(row, blocks_ + vector);
        tile.each([&, next = rows_.size](int r, int v, Floats y) LACNF_LAMBDA {
          store_celu(positive + (v * next + r) * kLanes, negative + (v * next + r) * kLanes, y);
        });
      });
    }
    hide(model_.block_hidden, b, both_signs_[0]);
    for (int parity : {0, 1}) {
      gated(gates, b, parity, site_, [&](int64_t row, int block) LACNF_LAMBDA {
        return [from = in.at(row, block), to = out.at(row, block), residual = b < 3](int r, Floats y) LACNF_LAMBDA {
          store(to + r * kLanes, residual ? y + load(from + r * kLanes) : y);
        };
      });
    }
  }

  // The first layer of both nets of coupling i.
  void enter(int i, const float* frozen) {
    for (int parity : {0, 1}) {
      tiles(parity, blocks_, [&]<int V>(int64_t row, int vector) LACNF_LAMBDA {
        Tile<V> tile(model_.projection, i, vector);
        tile.add(model_.projection, i, vector, h_.at(row), site_);
        LACNF_UNROLL
        for (int v = 0; v < V; ++v) {
          const Taps conv = taps(model_.net_conv + 3 * i * padded_, parity, vector + v);
          T *positive = celu_.at(row, vector + v), *negative = celu_.at(row, blocks_ + vector + v);
          LACNF_UNROLL
          for (int r = 0; r < kRows; ++r)
            store_celu(positive + r * kLanes, negative + r * kLanes, conv.add(frozen + row + r, tile.sum[r][v]));
        }
      });
    }
  }

  // The same on slice 0, whose projections are those of every sample.
  void enter_first(int i, const float* frozen) {
    for (int v = 0; v < blocks_; ++v) {
      for (int64_t x = 0; x < rows_.length; ++x) {
        const Floats y = load(model_.first_projection + (x * model_.depth + i) * padded_ + v * kLanes);
        const Taps conv = taps(model_.net_conv + 3 * i * padded_, x & 1, v);
        for (int64_t row = rows_.of(x), end = row + rows_.samples; row < end; ++row)
          store_celu(celu_.at(row, v), celu_.at(row, blocks_ + v), conv.add(frozen + row, y));
      }
    }
  }

  void hide(const Matrix& matrix, int index, const Offsets& inputs) {
    for (int parity : {0, 1}) {
      tiles(parity, blocks_, [&]<int V>(int64_t row, int vector) LACNF_LAMBDA {
        Tile<V> tile(matrix, index, vector);
        tile.add(matrix, index, vector, celu_.at(row), inputs);
        tile.each([out = hidden_.at(row, vector), next = rows_.size](int r, int v, Floats y) LACNF_LAMBDA {
          store(out + (v * next + r) * kLanes, leaky_relu(y));
        });
      });
    }
  }

  // A net's wide convolution and its last layer, at the updated sites alone. The sum over lanes is left to `output`.
  void leave(int index, int parity, float* out) {
    gated(model_.net_gate, index, parity, window_[parity], [&](int64_t row, int block) LACNF_LAMBDA {
      const Floats weights = load(model_.net_out + index * padded_ + block * kLanes);
      return [weights, block, to = out + row * kLanes](int r, Floats y) LACNF_LAMBDA {
        store(to + r * kLanes, fmadd(y, weights, block ? load(to + r * kLanes) : Floats{}));
      };
    });
  }

  // A gated layer on `hidden_`. `sink(row, block)` gives the function that takes each row of that tile.
  template <class Sink>
  LACNF_INLINE void gated(const Matrix& matrix, int index, int parity, const Offsets& inputs, Sink sink) {
    tiles(parity, matrix.vectors, [&]<int V>(int64_t row, int vector) LACNF_LAMBDA {
      if constexpr (V == 2) {
        Tile<2> tile(matrix, index, vector);
        tile.add(matrix, index, vector, hidden_.at(row), inputs);
        const auto take = sink(row, vector / 2);
        LACNF_UNROLL
        for (int r = 0; r < kRows; ++r) take(r, gate(tile.sum[r][0], tile.sum[r][1]));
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
  uint32_t tiles_ = 0;
};

}  // namespace
}  // namespace lacnf::slice
