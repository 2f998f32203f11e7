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

  // A region that holds the centre of every box that `box` can suppress.
  YOLO_SHARED Box<T> around(const Box<T>& box) const {
    if (area(box) < T(1e-25)) {  // an IoU that underflows obeys no bound, but the boxes must still touch
      return {box.x1 - widest_, box.y1 - tallest_, box.x2 + widest_, box.y2 + tallest_};
    }
    const T x = centre(box.x1, box.x2), y = centre(box.y1, box.y2);
    const T dx = distance(x, box.x2 - box.x1, widest_), dy = distance(y, box.y2 - box.y1, tallest_);
    return {x - dx, y - dy, x + dx, y + dy};
  }

 private:
  YOLO_SHARED T distance(T middle, T length, T longest) const {
    const T rounding = greater(middle, -middle) * T(sizeof(T) == 4 ? 5e-7 : 1e-15);
    return (length + lesser(length * growth_, longest)) * share_ + rounding;
  }

  T widest_, tallest_, share_, growth_;
};

}  // namespace yolo
