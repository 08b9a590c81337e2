// What the bindings share: checked views of NumPy arrays, and native calls that release the GIL and obey Ctrl-C.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "cpu/isa.h"
#include "cpu/team.h"

namespace lacnf {

namespace py = pybind11;

// The memory of a C-contiguous array of exactly `size` values of type T, writable unless T is const. Never a copy.
template <class T>
T* buffer(py::array array, int64_t size, const char* name) {
  if (!py::isinstance<py::array_t<std::remove_const_t<T>, py::array::c_style>>(array) || array.size() != size)
    throw std::invalid_argument(std::string(name) + " has the wrong type, layout or size");
  if constexpr (std::is_const_v<T>) {
    return static_cast<T*>(array.data());
  } else {
    return static_cast<T*>(array.mutable_data());
  }
}

// The same, and null for None.
template <class T>
T* buffer(const std::optional<py::array>& array, int64_t size, const char* name) {
  return array ? buffer<T>(*array, size, name) : nullptr;
}

// Calls `body(team)` without the GIL. If a signal handler raises, the team stops and the exception goes on to Python.
template <class Body>
void run_native(int threads, Body body) {
  Team team(threads, [] {
    py::gil_scoped_acquire held;
    return PyErr_CheckSignals() != 0;
  });
  {
    py::gil_scoped_release released;
    body(team);
  }
  if (PyErr_Occurred()) throw py::error_already_set();
}

}  // namespace lacnf
