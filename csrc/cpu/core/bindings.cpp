#include "cpu/binding.h"
#include "cpu/core/core.h"

using namespace lacnf;

PYBIND11_MODULE(_core, m) {
  m.def("instruction_sets", instruction_sets);

  m.def("normal", [](const std::string& isa, uint64_t key, uint64_t first, py::array out) {
    const int64_t n = out.shape(0), sites = out.shape(1);
    float* values = buffer<float>(out, n * sites, "out");
    py::gil_scoped_release released;
    dispatch(parse_isa(isa), [&]<Isa I> { fill_normal<I>(key, first, n, sites, values); });
  });

  m.def("uniform", [](const std::string& isa, uint64_t key, uint64_t first, py::array out) {
    const int64_t n = out.shape(0);
    double* values = buffer<double>(out, n, "out");
    py::gil_scoped_release released;
    dispatch(parse_isa(isa), [&]<Isa I> { fill_uniform<I>(key, first, n, values); });
  });
}
