#pragma once

#include "../arrays.h"

namespace yolo::train {

// Adds the training kernels to `module`. They use the instruction set that `selected` has when they are called.
void bind(py::module_& module, const yolo::Kernels* const& selected);

}  // namespace yolo::train
