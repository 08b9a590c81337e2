#include "cpu/binding.h"
#include "cpu/core/accept.h"
#include "cpu/core/core.h"
#include "cpu/core/resample.h"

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

  m.def("accept", [](const std::string& isa, uint64_t key, uint64_t first, std::array<double, 3> coefficients,
                     py::array sums, py::array log_w, py::array accepted, double current) {
    const int64_t n = log_w.size();
    const Proposals block{n, buffer<const double>(sums, 3 * n, "sums"), buffer<double>(log_w, n, "log_w"),
                          buffer<float>(accepted, n, "accepted")};
    py::gil_scoped_release released;
    const int64_t last = accept(parse_isa(isa), key, first, coefficients, block, current);
    return std::pair(last, current);
  });

  m.def("resample", [](py::array log_w, double log_stride, int64_t epoch, int64_t step, int64_t next, int64_t reported,
                       double ahead, py::array row, py::array reported_log_w) {
    const int64_t rows = log_w.size(), n = row.size();
    const double* weights = buffer<const double>(log_w, rows, "log_w");
    const Steps steps{n, buffer<int64_t>(row, n, "row"), buffer<double>(reported_log_w, n, "reported_log_w")};
    Walker walker{step, next, reported, ahead};
    py::gil_scoped_release released;
    const int64_t done = resample(weights, rows, log_stride, epoch, walker, steps);
    return std::tuple(done, walker.next, walker.reported, walker.ahead);
  });

  m.def("repeat_rejected", [](py::array accepted, py::array before, py::array rows) {
    const int64_t n = accepted.size(), width = before.size();
    const auto* flags = buffer<const float>(accepted, n, "accepted");
    const auto* first = buffer<const uint8_t>(before, width, "before");
    auto* bytes = buffer<uint8_t>(rows, n * width, "rows");
    py::gil_scoped_release released;
    repeat_rejected(flags, n, width, first, bytes);
  });
}
