// How far apart two boxes can be when one suppresses the other.
#pragma once

#include "box.h"

namespace yolo {

template <class T>
YOLO_SHARED T centre(T low, T high) {
  return low / 2 + high / 2;
}

// Two boxes' IoU is at most that of their spans on either axis. For it to exceed t >= 0, spans of lengths a and b
// need centres nearer than (a + b) / 2 * (1 - t) / (1 + t), and b must be below a / t. DIoU only lowers the overlap.
template <class T>
class Reach {
 public:
  // The threshold is lowered a little, so that no rounding in the IoU can cross the bound.
  YOLO_SHARED Reach(T threshold, T widest, T tallest) : widest_(widest), tallest_(tallest) {
    const T t = threshold * T(0.999);
    share_ = (1 - t) / (1 + t) / 2 * T(1.001);
    growth_ = t > 0 ? 1 / t : T(INFINITY);
  }

  // A region that holds the centre of every box that `box` can suppress. V is T, or on the CPU a vector of it.
  template <class V>
  YOLO_SHARED Box<V> around(const Box<V>& box) const {
    const V x = centre(box.x1, box.x2), y = centre(box.y1, box.y2);
    const V dx = distance(x, box.x2 - box.x1, widest_), dy = distance(y, box.y2 - box.y1, tallest_);
    const auto tiny = area(box) < T(1e-25);  // an IoU that underflows obeys no bound, but the boxes must still touch
    return {tiny ? box.x1 - widest_ : x - dx, tiny ? box.y1 - tallest_ : y - dy, tiny ? box.x2 + widest_ : x + dx,
            tiny ? box.y2 + tallest_ : y + dy};
  }

 private:
  template <class V>
  YOLO_SHARED V distance(V middle, V length, T longest) const {
    const V rounding = greater(middle, -middle) * T(sizeof(T) == 4 ? 5e-7 : 1e-15);
    return (length + lesser(length * growth_, longest - V{})) * share_ + rounding;
  }

  T widest_, tallest_, share_, growth_;
};

}  // namespace yolo
