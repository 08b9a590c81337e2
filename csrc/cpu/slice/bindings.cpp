#include "cpu/binding.h"
#include "cpu/slice/slice.h"

using namespace lacnf;
using namespace lacnf::slice;

namespace {

using MaybeArray = std::optional<py::array>;

template <class Body>
auto on(Isa isa, Body body) {
  return dispatch<Isa::avx512bf16>(isa, body);
}

int lanes_of(Isa isa) {
  return on(isa, []<Isa I> { return lanes<I>(); });
}

// A checked view of a `cpu_slice.Packed`, which the caller keeps alive.
struct Engine {
  Isa isa;
  Model model;

  explicit Engine(const py::object& packed) : isa(parse_isa(packed.attr("isa").cast<std::string>())) {
    Model& m = model;
    std::tie(m.times, m.length) = packed.attr("shape").cast<std::pair<int64_t, int64_t>>();
    m.depth = packed.attr("depth").cast<int>(), m.width = packed.attr("width").cast<int>();
    m.periodic = packed.attr("periodic").cast<bool>(), m.bf16 = packed.attr("bf16").cast<bool>();
    if (m.times < 2 || m.length < 2 || m.depth < 1 || m.width < 2 || m.width % 2 || (m.bf16 && isa != Isa::avx512bf16))
      throw std::invalid_argument("the slice engine cannot run this shape, size or precision");
    m.half = (m.width / 2 + 1) / 2 * 2;

    const int lanes = lanes_of(isa), wide = (m.width + lanes - 1) / lanes, narrow = (m.half + lanes - 1) / lanes;
    const py::dict tensors = packed.attr("tensors");
    const auto floats = [&](const char* name, int64_t size) {
      return buffer<const float>(tensors[name].attr("numpy")().cast<py::array>(), size, name);
    };
    const auto matrix = [&](const char* name, int count, int inputs, int vectors) {
      const int64_t stride = (1 + (m.bf16 ? inputs / 2 : inputs)) * lanes;
      return Matrix{floats(name, count * (vectors + vectors % 2) * stride), vectors, stride};
    };
    m.block_conv = matrix("block_conv", 4, 3 * m.width, narrow);
    m.block_skip = matrix("block_skip", 2, m.width, narrow);
    m.block_hidden = matrix("block_hidden", 4, 2 * m.half, wide);
    m.block_gate = matrix("block_gate", 4, m.width, 2 * wide);
    m.projection = matrix("projection", m.depth, m.width, wide);
    m.net_hidden = matrix("net_hidden", 2 * m.depth, 2 * m.half, wide);
    m.net_gate = matrix("net_gate", 2 * m.depth, 3 * m.width, 2 * wide);
    m.stem = floats("stem", 2 * 3 * wide * lanes);
    m.stem_bias = floats("stem_bias", m.times * 3 * wide * lanes);
    m.block_scale = floats("block_scale", m.times * 4 * narrow * lanes);
    m.block_shift = floats("block_shift", m.times * 4 * narrow * lanes);
    m.first_projection = floats("first_projection", m.length * m.depth * wide * lanes);
    m.net_conv = floats("net_conv", m.depth * 3 * wide * lanes);
    m.net_out = floats("net_out", m.depth * 2 * wide * lanes);
    m.net_out_bias = floats("net_out_bias", m.depth * 2);
    m.s_scale = floats("s_scale", m.depth);
  }

  int64_t sites() const { return model.times * model.length; }

  void start(const Job& job, int threads) const {
    run_native(job.seconds ? 1 : threads, [&](Team& team) { on(isa, [&]<Isa I> { run<I>(model, job, team); }); });
  }
};

}  // namespace

PYBIND11_MODULE(_slice, m) {
  m.def("lanes", [](const std::string& isa) { return lanes_of(parse_isa(isa)); });

  m.def("draw", [](const py::object& packed, int threads, uint64_t key, uint64_t first, py::array log_q,
                   MaybeArray fields, MaybeArray sums, MaybeArray slices, MaybeArray seconds) {
    const Engine engine(packed);
    const int64_t n = log_q.size();
    if (sums.has_value() != slices.has_value()) throw std::invalid_argument("sums and slices go together");
    engine.start({.n = n,
                  .log_q = buffer<double>(log_q, n, "log_q"),
                  .key = key,
                  .first = first,
                  .fields = buffer<float>(fields, n * engine.sites(), "fields"),
                  .sums = buffer<double>(sums, n * 3, "sums"),
                  .slices = buffer<float>(slices, n * engine.model.times, "slices"),
                  .seconds = buffer<double>(seconds, kStages, "seconds")},
                 threads);
  });

  m.def("log_prob", [](const py::object& packed, int threads, py::array fields, py::array log_q) {
    const Engine engine(packed);
    const int64_t n = log_q.size();
    engine.start({.n = n,
                  .log_q = buffer<double>(log_q, n, "log_q"),
                  .given = buffer<const float>(fields, n * engine.sites(), "fields")},
                 threads);
  });

  m.def("spin", [](const std::string& name, bool bf16, int threads, int64_t rounds) {
    const Isa isa = parse_isa(name);
    std::atomic<int64_t> total{0};
    run_native(threads, [&](Team& team) {
      team.share(threads, [&](auto next) {
        for (int64_t item; next(item);) total += on(isa, [&]<Isa I> { return spin<I>(rounds, bf16); });
      });
    });
    return total.load();
  });
}
