// Resize, letterbox and normalise in one pass, with a thread for each pixel of the result.
#include "launch.cuh"

namespace yolo::gpu {
namespace {

constexpr int kThreads = 256;

struct PreprocessArguments {
  Page<Image> images;
  Tensor out;
  uint32_t blocks_per_row;
  bool letterbox;
};

__global__ void __launch_bounds__(kThreads) preprocess_kernel(const __grid_constant__ PreprocessArguments arguments) {
  const Tensor& out = arguments.out;
  const Size canvas{static_cast<int32_t>(out.shape[3]), static_cast<int32_t>(out.shape[2])};
  const uint32_t line = blockIdx.x / arguments.blocks_per_row, index = line / canvas.height;
  const int32_t column = blockIdx.x % arguments.blocks_per_row * kThreads + threadIdx.x, row = line % canvas.height;
  if (column >= canvas.width) return;
  float* const pixel = static_cast<float*>(out.data) + (arguments.images.first + index) * out.strides[0] +
                       row * out.strides[2] + column * out.strides[3];

  const Image image = arguments.images[index];
  const Size inner = fitted(image.size, canvas, arguments.letterbox);
  const int32_t x = column - (canvas.width - inner.width) / 2, y = row - (canvas.height - inner.height) / 2;
  if (x < 0 || x >= inner.width || y < 0 || y >= inner.height) {
    for (int64_t channel = 0; channel < out.shape[1]; ++channel) pixel[channel * out.strides[1]] = kCanvas;
    return;
  }
  const Tap across = tap_at(static_cast<float>(x) * resize_step(image.size.width, inner.width), image.size.width);
  const Tap down = tap_at(static_cast<float>(y) * resize_step(image.size.height, inner.height), image.size.height);
  for (int64_t channel = 0; channel < out.shape[1]; ++channel) {
    const auto along = [&](int32_t source_row) {
      const uint8_t* bytes = image.data + source_row * image.row_stride + channel * image.channel_stride;
      return blend<float>(bytes[across.first * image.column_stride], bytes[across.second * image.column_stride], across.weight);
    };
    pixel[channel * out.strides[1]] = unit(blend(along(down.first), along(down.second), down.weight));
  }
}

}  // namespace

void preprocess(Records<Image> images, const Tensor& out, bool letterbox, Stream stream) {
  const auto blocks_per_row = static_cast<uint32_t>(ceil_div(out.shape[3], kThreads));
  for_each_page(images, out.shape[0], [&](const Page<Image>& page) {
    launch("launching preprocess", preprocess_kernel, {page.count * out.shape[2] * blocks_per_row, kThreads},
           {page, out, blocks_per_row, letterbox}, stream);
  });
}

}  // namespace yolo::gpu
