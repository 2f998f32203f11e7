// Resize, letterbox and normalise in one pass.
#include "parallel.h"
#include "sampler.h"

namespace yolo::YOLO_ISA {

void fit_rows(const Image& image, const Canvas& canvas, bool letterbox, int begin, int end) {
  const Size inner = fitted(image.size, canvas.size, letterbox);
  const int left = (canvas.size.width - inner.width) / 2, top = (canvas.size.height - inner.height) / 2;
  const float step_x = resize_step(image.size.width, inner.width), step_y = resize_step(image.size.height, inner.height);
  Sampler sampler(image, inner.width, [=](int x) { return static_cast<float>(x) * step_x; });
  const Rows rows(image.channels, inner.width), margin(image.channels, canvas.size.width);
  for (int channel = 0; channel < image.channels; ++channel) margin.fill(channel, 0, margin.width, kCanvas);

  for (int y = begin; y < end; ++y) {
    const bool inside = top <= y && y < top + inner.height;
    if (!inside || inner.width < canvas.size.width) margin.write(canvas, y, 0);
    if (!inside) continue;
    sampler.sample(static_cast<float>(y - top) * step_y, rows);
    rows.write(canvas, y, left);
  }
}

void preprocess(const std::vector<Image>& images, const std::vector<Canvas>& canvases, bool letterbox, int threads) {
  parallel_for(static_cast<int64_t>(images.size()) * threads, threads, [&](int64_t task) {
    const Canvas& canvas = canvases[task / threads];
    const int64_t band = task % threads, height = canvas.size.height;
    fit_rows(images[task / threads], canvas, letterbox, static_cast<int>(height * band / threads),
             static_cast<int>(height * (band + 1) / threads));
  });
}

}  // namespace yolo::YOLO_ISA
