#pragma once

#include "lanes.h"

namespace yolo::train::YOLO_ISA {

// c = a b, or c += a b, on the calling thread.
struct Product {
  int64_t rows, columns, depth;
  const float* a;  // [rows, depth]
  int64_t a_row, a_depth;
  const float* b;  // [depth, columns]
  int64_t b_row;
  float* c;  // [rows, columns]
  int64_t c_row;
  bool add;
};

void multiply(const Product& product);

}  // namespace yolo::train::YOLO_ISA
