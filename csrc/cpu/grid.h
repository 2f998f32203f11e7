// A uniform grid over box centres. Stored cell by cell, the boxes near a point form one run in each row.
#pragma once

#include <algorithm>

#include "../common/reach.h"
#include "simd.h"

namespace yolo::YOLO_ISA {

template <class T>
class Grid {
 public:
  // A rectangle of cells: the leftmost of its top and of its bottom row, and how many there are in a row.
  struct Patch {
    uint32_t first, last, width;
  };

  Grid(const Box<T>* boxes, uint32_t count) {
    Span xs, ys;
    for (uint64_t sample = 0; sample < kSamples; ++sample) {
      const Box<T>& box = boxes[sample * count / kSamples];
      xs.add(centre(box.x1, box.x2)), ys.add(centre(box.y1, box.y2));
    }
    // Starting a row costs about as much as testing a few vectors, so cells are tall and narrow.
    const double cells = count / kBoxesPerCell, shape = static_cast<double>(ys.length()) / xs.length();
    const double rows = clamp(std::sqrt(cells * shape / kCellAspect), 1.0, lesser(cells, kMostCells));
    y_ = Axis(ys, static_cast<int>(rows));
    x_ = Axis(xs, static_cast<int>(lesser(cells / y_.cells, kMostCells)));
  }

  uint32_t cells() const { return static_cast<uint32_t>(x_.cells) * y_.cells; }
  uint32_t columns() const { return x_.cells; }
  uint32_t cell(const Box<T>& box) const { return cell(centre(box.x1, box.x2), centre(box.y1, box.y2)); }
  Patch patch(const Box<T>& region) const {
    const uint32_t width = x_.cell(region.x2) - x_.cell(region.x1) + 1;
    return {cell(region.x1, region.y1), cell(region.x1, region.y2), width};
  }

 private:
  // Chosen with benchmarks/test_nms.py.
  static constexpr uint64_t kSamples = 32;
  static constexpr double kBoxesPerCell = 2, kCellAspect = 12;
  static constexpr double kMostCells = 1 << 22;  // on one axis, so that floats count them exactly

  // The range of a sample less its two extremes, widened: a stray box far away must not stretch the cells.
  struct Span {
    T lowest = INFINITY, low = INFINITY, high = -INFINITY, highest = -INFINITY;

    void add(T value) {
      low = lesser(low, greater(lowest, value)), lowest = lesser(lowest, value);
      high = greater(high, lesser(highest, value)), highest = greater(highest, value);
    }
    T start() const { return low - (high - low) / 8; }
    T length() const { return (high - low) * T(1.25); }
  };

  // Never decreases along the axis, and puts whatever lies outside in the outermost cells.
  struct Axis {
    T start = 0, scale = 0, last = 0;
    int cells = 1;

    Axis() = default;
    Axis(const Span& span, int count) {
      if (is_finite(span.start()) && is_finite(span.length()) && is_finite(count / span.length())) {
        start = span.start(), scale = count / span.length(), last = static_cast<T>(count - 1), cells = count;
      }
    }
    int cell(T value) const { return static_cast<int>(clamp((value - start) * scale, T(0), last)); }
  };

  uint32_t cell(T x, T y) const { return y_.cell(y) * columns() + x_.cell(x); }

  Axis x_, y_;
};

}  // namespace yolo::YOLO_ISA
