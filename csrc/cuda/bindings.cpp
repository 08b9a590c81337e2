// Tensors arrive as Python objects and only their data_ptr() is read, so the module does not link PyTorch.
// lacnf_fast/backends/cuda.py allocates every one of them.
#include <pybind11/pybind11.h>

#include "cuda/engine.h"

namespace py = pybind11;
using namespace lacnf;

namespace {

uint64_t word(py::handle value) {
  return (py::isinstance<py::int_>(value) ? py::reinterpret_borrow<py::object>(value) : value.attr("data_ptr")()).cast<uint64_t>();
}

template <class T>
T* pointer(py::handle tensor) {
  return tensor.is_none() ? nullptr : reinterpret_cast<T*>(word(tensor));
}

int extent(py::handle tensor, int axis) { return tensor.attr("size")(axis).cast<int>(); }

Queue queue_of(py::handle stream) {
  return {stream.attr("device_index").cast<int>(), reinterpret_cast<void*>(stream.attr("cuda_stream").cast<uintptr_t>())};
}

SliceJob slice_job(py::handle job, py::sequence kernels) {
  const auto launch = [&](int i) {
    const py::object source = job.attr("launches")[py::int_(i)];
    TritonLaunch made{kernels[i].cast<TritonKernel>(), source.attr("programs").cast<int>(), {}};
    for (py::handle value : source.attr("arguments")) made.arguments.push_back(word(value));
    return made;
  };
  const py::object x = job.attr("x");
  return {extent(x, 0),      extent(x, 1),
          extent(x, 2),      pointer<float>(job.attr("given")),
          pointer<float>(x), pointer<double>(job.attr("log_det")),
          launch(0),         launch(1),
          launch(2)};
}

SiteJob site_job(py::handle model, py::handle scratch, py::dict arrays) {
  const py::object table = model.attr("table"), get = arrays.attr("get");
  const SiteProgram program{pointer<const SiteProgram::Site>(model.attr("sites")),
                            pointer<const SiteProgram::Update>(model.attr("updates")),
                            pointer<const SiteProgram::Tap>(model.attr("taps")),
                            pointer<const int32_t>(model.attr("links")),
                            pointer<const float>(table),
                            extent(table, 0),
                            model.attr("slice_sites").cast<int32_t>(),
                            extent(scratch, 0),
                            extent(table, 1)};
  return {program,
          extent(scratch, 1),
          pointer<float>(scratch),
          pointer<double>(get("log_q")),
          pointer<double>(get("sums")),
          pointer<float>(get("slices")),
          pointer<float>(get("fields"))};
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  m.attr("SITE_SAMPLES") = int(kSiteSamples);
  m.attr("SITE_RESIDENT") = kSiteBlocks * kSiteThreads * kSiteSamples;  // samples on one multiprocessor at once
  py::class_<TritonKernel>(m, "TritonKernel", py::module_local()).def(py::init(&load_kernel));

  // A launch blocks once the stream's queue is full, so the long loops let other threads run.
  m.def("slice_draw", [](py::handle stream, py::handle source, py::sequence kernels, uint64_t key, uint64_t first) {
    const Queue queue = queue_of(stream);
    const SliceJob job = slice_job(source, kernels);
    py::gil_scoped_release released;
    fill_noise(queue, job, {key, first});
    run_slices(queue, job);
  });

  m.def("slice_log_prob", [](py::handle stream, py::handle source, py::sequence kernels) {
    const Queue queue = queue_of(stream);
    const SliceJob job = slice_job(source, kernels);
    py::gil_scoped_release released;
    run_slices(queue, job);
  });

  m.def("site_draw", [](py::handle stream, py::handle model, py::handle scratch, py::dict arrays, uint64_t key, uint64_t first) {
    site_draw(queue_of(stream), model.attr("width").cast<int>(), site_job(model, scratch, arrays), {key, first});
  });

  m.def("site_log_prob", [](py::handle stream, py::handle model, py::handle scratch, py::dict arrays) {
    site_log_prob(queue_of(stream), model.attr("width").cast<int>(), site_job(model, scratch, arrays));
  });
}
