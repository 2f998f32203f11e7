#pragma once

#include "../arrays.h"

namespace yolo::net {

// Adds the native runtime to the module. A program keeps the instruction set that is `selected` when it is made.
void bind(py::module_& module, const Kernels* const& selected);

}  // namespace yolo::net
