// What the bindings ask of the NumPy arrays that they are given.
#pragma once

#define PYBIND11_NO_ASSERT_GIL_HELD_INCREF_DECREF
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernels.h"

namespace py = pybind11;

namespace yolo {

inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

// Whether `value` is an aligned NumPy array of T with this many axes, and has any further `flags`.
template <class T>
bool holds(py::handle value, int dimensions, int flags = 0) {
  constexpr int kAligned = 0x100;  // NPY_ARRAY_ALIGNED
  if (!py::isinstance<py::array_t<T>>(value)) return false;
  const auto array = py::reinterpret_borrow<py::array>(value);
  return array.ndim() == dimensions && (array.flags() & (flags | kAligned)) == (flags | kAligned);
}

template <class T>
const T* contiguous(const py::array& array, int dimensions) {
  require(holds<T>(array, dimensions, py::array::c_style), "an array has the wrong type, rank or layout");
  return static_cast<const T*>(array.data());
}

inline Size checked_size(int64_t width, int64_t height) {
  require(0 < width && width <= 1 << 24 && 0 < height && height <= 1 << 24, "a side must be 1 to 16,777,216 pixels");
  return {static_cast<int32_t>(width), static_cast<int32_t>(height)};
}

inline Image image_of(const py::array& array, int64_t channels) {
  const uint8_t* data = contiguous<uint8_t>(array, 3);
  require(array.shape(2) == channels && 0 < channels && channels <= 1024, "an image has the wrong number of channels");
  return {data, checked_size(array.shape(1), array.shape(0)), static_cast<int32_t>(channels)};
}

}  // namespace yolo
