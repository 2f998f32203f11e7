// The matrix product under the pointwise and Winograd convolutions.
#include "gemm.h"

namespace yolo::train::YOLO_ISA {
namespace {

constexpr int kRows = 6, kVectors = kWidth == 16 ? 4 : 2;  // as many sums as the registers hold
constexpr int kDepth = 128;                                // rows of b in a panel, which stays in the L1 cache

// One panel of b, `Vectors` wide, against every row of a.
template <int Vectors>
void multiply_panel(const Product& p) {
  Floats panel[kDepth][Vectors];
  const Lanes last(static_cast<int>(p.columns) - (Vectors - 1) * kWidth);
  const int depth = static_cast<int>(p.depth);
  const int64_t rows = p.rows, a_depth = p.a_depth;
  for (int k = 0; k < depth; ++k) {
    for (int v = 0; v < Vectors - 1; ++v) panel[k][v] = load(p.b + k * p.b_row + v * kWidth);
    panel[k][Vectors - 1] = last.get(p.b + k * p.b_row + (Vectors - 1) * kWidth);
  }
  for (int64_t first = 0; first < rows; first += kRows) {
    const float* a[kRows];
    for (int r = 0; r < kRows; ++r) a[r] = p.a + lesser(first + r, rows - 1) * p.a_row;
    for (int r = 0; r < kRows; ++r) {  // this block's rows of c, and the rows of a that come next
      for (int v = 0; v < Vectors; ++v) prefetch(p.c, (first + r) * p.c_row + v * kWidth);
      for (int k = 0; a_depth == 1 && k < depth; k += 16) prefetch(a[r] + k, 2 * kRows * p.a_row);
    }
    Floats sums[kRows][Vectors] = {};
    for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        const float value = a[r][k * a_depth];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] += value * panel[k][v];
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      if (first + r >= rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        float* const c = p.c + (first + r) * p.c_row + v * kWidth;
        if (v < Vectors - 1)
          store(c, p.add ? load(c) + sums[r][v] : sums[r][v]);
        else
          last.put(c, p.add ? last.get(c) + sums[r][v] : sums[r][v]);
      }
    }
  }
}

}  // namespace

void multiply(const Product& whole) {
  constexpr void (*kPanels[])(const Product&) = {multiply_panel<1>, multiply_panel<2>, multiply_panel<3>,
                                                 multiply_panel<4>};
  for (int64_t k = 0; k < whole.depth; k += kDepth) {
    for (int64_t column = 0; column < whole.columns; column += kVectors * kWidth) {
      Product part = whole;
      part.depth = lesser<int64_t>(whole.depth - k, kDepth);
      part.columns = lesser<int64_t>(whole.columns - column, kVectors * kWidth);
      part.a += k * whole.a_depth, part.b += k * whole.b_row + column, part.c += column;
      part.add |= k > 0;
      kPanels[(part.columns - 1) / kWidth](part);
    }
  }
}

}  // namespace yolo::train::YOLO_ISA
