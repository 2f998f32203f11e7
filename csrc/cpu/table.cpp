// One instruction set's kernels, for the bindings to choose from.
#include "kernels.h"

#define YOLO_QUOTE(name) #name
#define YOLO_NAME(name) YOLO_QUOTE(name)

namespace yolo::YOLO_ISA {

extern const Kernels table{YOLO_NAME(YOLO_ISA), &net::YOLO_ISA::table, box_iou<float>, box_iou<double>, nms<float>,
                           nms<double>, postprocess, preprocess, fit_rows, augment};

}  // namespace yolo::YOLO_ISA
