// One instruction set's kernels, for the bindings to choose from.
#include "kernels.h"

#define YOLO_QUOTE(name) #name
#define YOLO_NAME(name) YOLO_QUOTE(name)

namespace yolo::train::YOLO_ISA {

extern const Kernels table{YOLO_NAME(YOLO_ISA), pointwise, depthwise, winograd, norm, dropout};

}  // namespace yolo::train::YOLO_ISA
