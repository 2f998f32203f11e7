// Boxes in the form that vectors work on.
#pragma once

#include "simd.h"

namespace yolo::YOLO_ISA {

// A vector's worth of boxes, corner by corner.
template <class T>
struct BoxBlock {
  T x1[kLanes<T>], y1[kLanes<T>], x2[kLanes<T>], y2[kLanes<T>];

  YOLO_SHARED void set(unsigned lane, const Box<T>& box) {
    x1[lane] = box.x1, y1[lane] = box.y1, x2[lane] = box.x2, y2[lane] = box.y2;
  }
  YOLO_SHARED void set_all(const Box<Vector<T>>& boxes) {
    store(x1, boxes.x1), store(y1, boxes.y1), store(x2, boxes.x2), store(y2, boxes.y2);
  }
  YOLO_SHARED Box<T> get(unsigned lane) const { return {x1[lane], y1[lane], x2[lane], y2[lane]}; }
  YOLO_SHARED Box<Vector<T>> all() const { return {load(x1), load(y1), load(x2), load(y2)}; }
};

template <class T, class Half, int... kLane>
YOLO_SHARED Vector<T, sizeof...(kLane)> joined(Half low, Half high, std::integer_sequence<int, kLane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(low, high, kLane...);
#else
  constexpr int half = sizeof...(kLane) / 2;
  return Vector<T, 2 * half>{(kLane < half ? low : high)[kLane % half]...};
#endif
}

// The corners of kCount boxes, one box after another.
template <class T, int kCount>
YOLO_SHARED Vector<T, 4 * kCount> side_by_side(const Box<T>* boxes, const uint32_t* indices) {
  if constexpr (kCount == 1) {
    return load<T, 4>(&boxes[*indices].x1);
  } else {
    const auto low = side_by_side<T, kCount / 2>(boxes, indices),
               high = side_by_side<T, kCount / 2>(boxes, indices + kCount / 2);
    return joined<T>(low, high, std::make_integer_sequence<int, 4 * kCount>());
  }
}

// Boxes at scattered places as a block: whole boxes are loaded, and their corners sorted out by shuffles.
template <class T, int... kLane>
YOLO_SHARED Box<Vector<T>> gathered(const Box<T>* boxes, const uint32_t* indices,
                                    std::integer_sequence<int, kLane...>) {
  if constexpr (kLanes<T> < 4) {
    return {Vector<T>{boxes[indices[kLane]].x1...}, Vector<T>{boxes[indices[kLane]].y1...},
            Vector<T>{boxes[indices[kLane]].x2...}, Vector<T>{boxes[indices[kLane]].y2...}};
  } else {
    const auto quarter = [&](int part) {
      return side_by_side<T, kLanes<T> / 4>(boxes, indices + part * kLanes<T> / 4);
    };
    const auto even = [](Vector<T> a, Vector<T> b) { return shuffled<(2 * kLane)...>(a, b); };
    const auto odd = [](Vector<T> a, Vector<T> b) { return shuffled<(2 * kLane + 1)...>(a, b); };
    const Vector<T> a = quarter(0), b = quarter(1), c = quarter(2), d = quarter(3);
    const Vector<T> xs[2] = {even(a, b), even(c, d)}, ys[2] = {odd(a, b), odd(c, d)};
    return {even(xs[0], xs[1]), even(ys[0], ys[1]), odd(xs[0], xs[1]), odd(ys[0], ys[1])};
  }
}

}  // namespace yolo::YOLO_ISA
