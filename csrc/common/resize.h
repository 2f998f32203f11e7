// Darknet's bilinear resize and letterbox geometry.
#pragma once

#include "portable.h"

namespace yolo {

struct Size {
  int32_t width, height;
};

constexpr float kCanvas = 0.5f;  // the letterbox's margin

// The size that an image takes inside the network's input.
YOLO_SHARED Size fitted(Size image, Size input, bool letterbox) {
  if (!letterbox) return input;
  const int64_t wide = int64_t{image.width} * input.height, tall = int64_t{image.height} * input.width;
  if (wide > tall) return {input.width, static_cast<int32_t>(greater(tall / image.width, int64_t{1}))};
  return {static_cast<int32_t>(greater(wide / image.height, int64_t{1})), input.height};
}

// The source distance between output pixels. The first and last pixels of both line up.
YOLO_SHARED float resize_step(int32_t source, int32_t target) {
  return target > 1 ? static_cast<float>(source - 1) / static_cast<float>(target - 1) : 0.0f;
}

// Two neighbouring source pixels, and the weight of the second. They are the same only if there is just one.
struct Tap {
  int32_t first, second;
  float weight;
};

YOLO_SHARED Tap tap_at(float position, int32_t length) {
  position = clamp(position, 0.0f, static_cast<float>(length - 1));
  const int32_t first = lesser(static_cast<int32_t>(position), greater(length - 2, 0));
  return {first, lesser(first + 1, length - 1), position - static_cast<float>(first)};
}

// A pixel is blended along the row, then between rows, then scaled by `unit`.
template <class T, class Weight>
YOLO_SHARED T blend(T first, T second, Weight weight) {
  return (1.0f - weight) * first + weight * second;
}

template <class T>
YOLO_SHARED T unit(T byte) {
  return byte / 255.0f;
}

}  // namespace yolo
