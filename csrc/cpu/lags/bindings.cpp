#include "cpu/binding.h"
#include "cpu/lags/lags.h"

using namespace lacnf;

PYBIND11_MODULE(_lags, m) {
  m.def("along", [](const std::string& isa, py::array x, int64_t steps, py::array out) {
    const int64_t size = x.shape(0), chains = x.shape(1), stride = x.shape(2), lags = out.shape(1) - 1;
    if (lags < 0 || steps < 0 || lags + steps > stride) throw std::invalid_argument("x is too short");
    const LongSeries series{buffer<const double>(x, size * chains * stride, "x"), size, chains, stride, steps, lags};
    double* products = buffer<double>(out, size * (lags + 1), "out");
    py::gil_scoped_release released;
    dispatch(parse_isa(isa), [&]<Isa I> { products_along<I>(series, products); });
  });

  m.def("within", [](const std::string& isa, py::array x, bool periodic, py::array out) {
    const int64_t n = x.shape(0), length = x.shape(1), lags = out.shape(0) - 1;
    if (lags < 0 || lags >= length) throw std::invalid_argument("x is too short");
    const ShortSeries series{buffer<const float>(x, n * length, "x"), n, length, lags, periodic};
    double* products = buffer<double>(out, (lags + 1) * n, "out");
    py::gil_scoped_release released;
    dispatch(parse_isa(isa), [&]<Isa I> { products_within<I>(series, products); });
  });
}
