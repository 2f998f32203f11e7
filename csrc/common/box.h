// Box overlap and ranking. T is float, double, or on the CPU a vector of either.
#pragma once

#include "portable.h"

namespace yolo {

template <class T>
struct Box {
  T x1, y1, x2, y2;
};

template <class T>
YOLO_SHARED bool is_finite(const Box<T>& box) {
  return (box.x1 - box.x1) + (box.y1 - box.y1) + (box.x2 - box.x2) + (box.y2 - box.y2) == 0;
}

template <class T>
YOLO_SHARED T area(const Box<T>& box) {
  return (box.x2 - box.x1) * (box.y2 - box.y1);
}

// Never NaN: a pair with no union gives 0, and so does an inverted or non-finite box.
template <class T>
YOLO_SHARED T iou(const Box<T>& a, T area_a, const Box<T>& b, T area_b) {
  const T zero{};
  const T width = greater(lesser(a.x2, b.x2) - greater(a.x1, b.x1), zero);
  const T height = greater(lesser(a.y2, b.y2) - greater(a.y1, b.y1), zero);
  const T both = width * height;
  return greater(both / (area_a + area_b - both), zero);
}

template <class T>
YOLO_SHARED T iou(const Box<T>& a, const Box<T>& b) {
  return iou(a, area(a), b, area(b));
}

// What Darknet's box_diounms takes off the IoU: (centre distance² / enclosing diagonal²) ^ beta.
template <class T>
YOLO_SHARED T diou_penalty(const Box<T>& a, const Box<T>& b, T beta) {
  const T width = greater(a.x2, b.x2) - lesser(a.x1, b.x1), height = greater(a.y2, b.y2) - lesser(a.y1, b.y1);
  const T dx = ((a.x1 + a.x2) - (b.x1 + b.x2)) / 2, dy = ((a.y1 + a.y2) - (b.y1 + b.y2)) / 2;
  const T diagonal = width * width + height * height;
  if (!(diagonal > 0)) return 0;
  return static_cast<T>(pow(static_cast<double>((dx * dx + dy * dy) / diagonal), static_cast<double>(beta)));
}

// When one box suppresses another.
template <class T>
struct Suppression {
  T threshold;
  T beta;  // DIoU's exponent; 0 for plain IoU

  YOLO_SHARED bool holds(const Box<T>& a, const Box<T>& b) const {
    const T overlap = iou(a, b);
    return overlap > threshold && (beta == 0 || overlap - diou_penalty(a, b, beta) > threshold);
  }
};

// The T that decides `overlap > threshold` as a comparison in double precision would, which is torchvision's.
template <class T>
inline T threshold_as(double threshold) {
  const T nearest = static_cast<T>(clamp(threshold, -1.0, 1.0));
  return nearest > threshold ? std::nextafter(nearest, T(-2)) : nearest;
}

// Unsigned keys that ascend as finite scores descend. Adding zero makes -0 and +0 a tie.
YOLO_SHARED uint32_t rank_key(float score) {
  const uint32_t bits = bit_cast<uint32_t>(score + 0.0f);
  return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}

YOLO_SHARED uint64_t rank_key(double score) {
  const uint64_t bits = bit_cast<uint64_t>(score + 0.0);
  return bits >> 63 ? bits : bits ^ 0x7fffffffffffffffu;
}

}  // namespace yolo
