// Crop, resize, flip and change colour in one pass, for training.
#include "sampler.h"

namespace yolo::YOLO_ISA {
namespace {

Floats clamp_unit(Floats value) { return clamp(value, splat(0.0f), splat(1.0f)); }

// Darknet's distort_image: through HSV and back. Hue is in sixths of a turn here.
void recolour_rgb(const Rows& rows, const Augmentation& change) {
  const float turn = (change.hue - std::floor(change.hue)) * 6;
  const float exposure = change.exposure, gain = change.saturation * exposure;
  float* const planes[3] = {rows[0], rows[1], rows[2]};
  const auto wrap = [](Floats hue) { return hue >= 6.0f ? hue - 6.0f : hue; };
  for (int x = 0, padded = rows.padded; x < padded; x += kLanes<float>) {
    const Floats r = load(planes[0] + x), g = load(planes[1] + x), b = load(planes[2] + x);
    const Floats value = greater(r, greater(g, b)), chroma = value - lesser(r, lesser(g, b));
    const Floats lean = r == value ? g - b : g == value ? b - r : r - g;
    const Floats sector = r == value ? splat(6.0f) : g == value ? splat(2.0f) : splat(4.0f);
    const Floats hue = wrap(wrap(sector + lean / greater(chroma, splat(1e-12f))) + turn);
    for (int c = 0; c < 3; ++c) {
      const Floats k = wrap(hue + static_cast<float>(5 - 2 * c));
      store(planes[c] + x, clamp_unit(value * exposure - chroma * gain * clamp_unit(lesser(k, 4.0f - k))));
    }
  }
}

void recolour(const Rows& rows, const Augmentation& change) {
  if (change.hue == 0 && change.saturation == 1 && change.exposure == 1) return;
  if (rows.channels == 3) return recolour_rgb(rows, change);
  for (int c = 0; c < rows.channels; ++c) {
    for (int x = 0; x < rows.padded; x += kLanes<float>) store(rows[c] + x, clamp_unit(load(rows[c] + x) * change.exposure));
  }
}

// Output pixels spread evenly over a stretch of the source, with pixel centres at whole positions.
struct Stretch {
  float start, step;
  int32_t length;

  Stretch(float from, float to, int count, int32_t source) : start(from), step((to - from) / count), length(source) {}
  float operator()(int i) const { return start + (static_cast<float>(i) + 0.5f) * step - 0.5f; }
  bool inside(int i) const { return (*this)(i) >= -0.5f && (*this)(i) <= static_cast<float>(length) - 0.5f; }
};

}  // namespace

void augment(const Image& image, const Augmentation& change, const Canvas& canvas) {
  const Box<float>& window = change.window;
  const int width = canvas.size.width;
  const Stretch across(change.flip ? window.x2 : window.x1, change.flip ? window.x1 : window.x2, width, image.size.width);
  const Stretch down(window.y1, window.y2, canvas.size.height, image.size.height);
  int begin = 0, end = width;
  while (begin < end && !across.inside(begin)) ++begin;
  while (begin < end && !across.inside(end - 1)) --end;

  Sampler sampler(image, width, across);
  const Rows rows(image.channels, width);
  for (int y = 0; y < canvas.size.height; ++y) {
    const bool sampled = !change.fill || down.inside(y);
    if (sampled) sampler.sample(down(y), rows);
    for (int c = 0; change.fill && c < image.channels; ++c) {
      rows.fill(c, 0, sampled ? begin : end, change.fill[c]);
      rows.fill(c, end, rows.padded, change.fill[c]);
    }
    recolour(rows, change);
    rows.write(canvas, y, 0);
  }
}

}  // namespace yolo::YOLO_ISA
