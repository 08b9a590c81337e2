#include "cpu/binding.h"
#include "cpu/classical/classical.h"

using namespace lacnf;

namespace {

int64_t checked_sites(const std::vector<int>& shape) {
  int64_t sites = 1;
  for (const int extent : shape)
    if (extent < 2 || (sites *= extent) > 1 << 28) throw std::invalid_argument("an extent is too small or too large");
  if (shape.empty() || shape.size() > 4) throw std::invalid_argument("a lattice has 1 to 4 dimensions");
  return sites;
}

}  // namespace

PYBIND11_MODULE(_classical, m) {
  using Column = std::optional<py::array>;
  using namespace py::literals;

  m.def(
      "advance",
      [](const std::string& isa, int threads, const std::vector<int>& shape, bool periodic, float quadratic, float quartic,
         py::array phi, py::array generator, int64_t steps, int sweeps, float width, int flips, int seeds, int trajectories,
         int md_steps, float step_size, Column sums, Column slices, Column accepted, Column fields, Column flipped) {
        const int64_t sites = checked_sites(shape), count = phi.shape(0), entries = steps * count;
        if (count % kChainMultiple) throw std::invalid_argument("the number of chains must be a multiple of 16");
        const Theory theory{shape, periodic, quadratic, quartic};
        const Recipe recipe{sweeps, width, flips, seeds, trajectories, md_steps, step_size};
        const Chains chains{count, buffer<float>(phi, count * sites, "phi"), buffer<uint32_t>(generator, count * 4, "generator")};
        const Record record{steps,
                            buffer<double>(sums, entries * 3, "sums"),
                            buffer<float>(slices, entries * shape[0], "slices"),
                            buffer<float>(accepted, entries, "accepted"),
                            buffer<float>(fields, entries * sites, "fields"),
                            buffer<float>(flipped, entries, "flipped")};
        const Isa chosen = parse_isa(isa);
        run_native(threads, [&](Team& team) {
          dispatch(chosen, [&]<Isa I> { advance_chains<I>(theory, recipe, chains, record, team); });
        });
      },
      "isa"_a, "threads"_a, "shape"_a, "periodic"_a, "quadratic"_a, "quartic"_a, "phi"_a, "generator"_a, "steps"_a,
      "sweeps"_a, "width"_a, "flips"_a, "seeds"_a, "trajectories"_a, "md_steps"_a, "step_size"_a,
      "sums"_a = py::none(), "slices"_a = py::none(), "accepted"_a = py::none(), "fields"_a = py::none(),
      "flipped"_a = py::none());
}
