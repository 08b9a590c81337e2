#include "cpu/binding.h"
#include "cpu/site/site.h"
// after the primitives
#include "common/site_walk.h"

using namespace lacnf;

namespace {

using Optional = std::optional<py::array>;

// A view of a site_program.SiteProgram and a table, both of which the caller keeps alive.
SiteProgram view(py::object program, py::array table) {
  const auto ints = [&](const char* name) {
    const py::array array = program.attr(name);
    return buffer<const int32_t>(array, array.size(), name);
  };
  const int32_t sites = py::len(program.attr("sites")), row = table.shape(1);
  return {reinterpret_cast<const SiteProgram::Site*>(ints("sites")),
          reinterpret_cast<const SiteProgram::Update*>(ints("updates")),
          reinterpret_cast<const SiteProgram::Tap*>(ints("taps")),
          ints("links"),
          buffer<const float>(table, int64_t(sites) * row, "table"),
          sites,
          program.attr("slice_sites").cast<int32_t>(),
          program.attr("slots").cast<int32_t>(),
          row};
}

}  // namespace

PYBIND11_MODULE(_site, m) {
  m.def("draw", [](const std::string& isa, int threads, int width, py::object source, py::array table, uint64_t key,
                   uint64_t first, py::array log_q, Optional sums, Optional slices, Optional fields) {
    const SiteProgram program = view(source, table);
    const int64_t n = log_q.size();
    const SiteDraws job{key,
                        first,
                        n,
                        buffer<double>(log_q, n, "log_q"),
                        buffer<double>(sums, 3 * n, "sums"),
                        buffer<float>(slices, n * (program.site_count / program.slice_sites), "slices"),
                        buffer<float>(fields, n * program.site_count, "fields")};
    run_native(threads, [&](Team& team) {
      dispatch(parse_isa(isa), [&]<Isa I> { site_draw<I>(program, width, job, team); });
    });
  });

  m.def("log_prob", [](const std::string& isa, int threads, int width, py::object source, py::array table,
                       py::array fields, py::array log_q) {
    const SiteProgram program = view(source, table);
    const int64_t n = log_q.size();
    const float* phi = buffer<const float>(fields, n * program.site_count, "fields");
    double* out = buffer<double>(log_q, n, "log_q");
    run_native(threads, [&](Team& team) {
      dispatch(parse_isa(isa), [&]<Isa I> { site_log_prob<I>(program, width, n, phi, out, team); });
    });
  });

  m.def("stage", [](const std::string& isa, int width, py::object source, py::array table, int stage, int64_t n) {
    const SiteProgram program = view(source, table);
    return dispatch(parse_isa(isa), [&]<Isa I> { return site_stage<I>(program, width, SiteStage(stage), n); });
  });

  m.def("gradient", [](const std::string& isa, int width, py::object source, py::array table,
                       std::array<double, 3> coefficients, float limit, py::array fields, py::array mismatch, py::array shards) {
    const SiteProgram program = view(source, table);
    const int64_t n = mismatch.size(), count = shards.shape(0);
    const SiteGradient job{n,
                           count,
                           coefficients,
                           limit,
                           buffer<const float>(fields, n * program.site_count, "fields"),
                           buffer<double>(mismatch, n, "mismatch"),
                           buffer<float>(shards, count * table.size(), "shards")};
    run_native(count, [&](Team& team) {
      dispatch(parse_isa(isa), [&]<Isa I> { site_gradient<I>(program, width, job, team); });
    });
  });
}
