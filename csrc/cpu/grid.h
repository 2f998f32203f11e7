// A uniform grid over box centres. Stored cell by cell, the boxes near a point form one run in each row.
#pragma once

#include <algorithm>

#include "../common/reach.h"
#include "simd.h"

namespace yolo::YOLO_ISA {

template <class T>
class Grid {
 public:
  using Cells = Vector<int32_t, kLanes<T>>;

  // Rectangles of cells: the leftmost of each one's top and of its bottom row, and how many there are in a row.
  struct Patches {
    Cells first, last, width;
  };

  Grid(const Box<T>* boxes, const uint32_t* members, uint32_t count) {
    Span xs, ys;
    for (uint64_t sample = 0; sample < kSamples; ++sample) {
      const Box<T>& box = boxes[members[sample * count / kSamples]];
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
  Cells cell(const Box<Vector<T>>& boxes) const { return cell(centre(boxes.x1, boxes.x2), centre(boxes.y1, boxes.y2)); }
  YOLO_SHARED Patches patches(const Box<Vector<T>>& regions) const {
    return {cell(regions.x1, regions.y1), cell(regions.x1, regions.y2), x_.cell(regions.x2) - x_.cell(regions.x1) + 1};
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
    Cells cell(Vector<T> values) const {
      return __builtin_convertvector(clamp((values - start) * scale, Vector<T>{}, splat(last)), Cells);
    }
  };

  Cells cell(Vector<T> x, Vector<T> y) const { return y_.cell(y) * x_.cells + x_.cell(x); }

  Axis x_, y_;
};

}  // namespace yolo::YOLO_ISA
