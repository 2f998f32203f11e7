// The steps with no weights, a row at a time. Each writes exactly its channels, so it may fill any part of a buffer.
#include <algorithm>

#include "int8.h"

namespace yolo::net::YOLO_ISA {
namespace {

// Sets each value of the row to value(x, channel, Constant<lanes>).
template <class Value>
YOLO_SHARED void fill_row(const Step& step, const Memory& memory, int y, Value value) {
  float* out = memory.row(step.out, y);
  for (int x = 0; x < step.out.width; ++x, out += step.out.pixel_stride) {
    for_channels(step.out.channels,
                 [&](int channel, auto lanes) YOLO_INLINE { store(out + channel, value(x, channel, lanes)); });
  }
}

void maxpool(const Step& step, const Memory& memory, int y) {
  const int top = greater(y * step.stride_y - step.padding, 0);
  const int rows = lesser(y * step.stride_y - step.padding + step.size, step.in.height) - top;
  const int64_t stride = step.in.pixel_stride;
  const float* in[1024];  // MAX_WINDOW
  for (int i = 0; i < rows; ++i) in[i] = memory.row(step.in, top + i);
  if (step.size == 2 && step.stride_x == 2 && step.padding == 0 && step.in.width % 2 == 0) {
    const float *upper = in[0], *lower = in[rows - 1];
    return fill_row(step, memory, y, [&](int x, int channel, auto lanes) YOLO_INLINE {
      const int64_t at = 2 * x * stride + channel;
      return greater(greater(load<lanes>(upper + at), load<lanes>(upper + at + stride)),
                     greater(load<lanes>(lower + at), load<lanes>(lower + at + stride)));
    });
  }
  fill_row(step, memory, y, [&](int x, int channel, auto lanes) YOLO_INLINE {
    const int left = x * step.stride_x - step.padding;
    const int64_t begin = greater(left, 0) * stride + channel, end = lesser(left + step.size, step.in.width) * stride;
    auto best = splat<Floats<lanes>>(-INFINITY);
    for (int i = 0; i < rows; ++i) {
      auto in_row = load<lanes>(in[i] + begin);
      for (int64_t at = begin + stride; at < end; at += stride) in_row = greater(in_row, load<lanes>(in[i] + at));
      best = greater(best, in_row);
    }
    return best;
  });
}

// Of the row's pixels, into its one output pixel.
void mean(const Step& step, const Memory& memory, int y) {
  const float* const in = memory.row(step.in, y);
  const int64_t stride = step.in.pixel_stride, width = step.in.width;
  fill_row(step, memory, y, [&](int, int channel, auto lanes) YOLO_INLINE {
    Floats<lanes> even{}, odd{};
    for (int64_t x = 1; x < width; x += 2) {
      even += load<lanes>(in + (x - 1) * stride + channel), odd += load<lanes>(in + x * stride + channel);
    }
    if (width % 2) even += load<lanes>(in + (width - 1) * stride + channel);
    return (even + odd) / static_cast<float>(width);
  });
}

void combine(const Step& step, const Memory& memory, int y) {
  const float *const in = memory.row(step.in, y), *const other = memory.row(step.other, y);
  const int64_t in_step = step.in.pixel_stride, other_step = step.other.pixel_stride;
  const float alpha = step.alpha, beta = step.beta;
  const auto with = [&](auto operation) YOLO_INLINE {
    fill_row(step, memory, y, [&](int x, int channel, auto lanes) YOLO_INLINE {
      return operation(load<lanes>(in + x * in_step + channel), load<lanes>(other + x * other_step + channel));
    });
  };
  if (step.kind == Kind::add) with([=](auto a, auto b) YOLO_INLINE { return alpha * a + beta * b; });
  else with([](auto a, auto b) YOLO_INLINE { return a * b; });
}

void copy(const Step& step, const Memory& memory, int y) {
  const float* const in = memory.row(step.in, y / step.repeat);
  const float alpha = step.alpha, beta = step.beta;
  const int repeat = step.repeat;
  fill_row(step, memory, y, [&](int x, int channel, auto lanes) YOLO_INLINE {
    return alpha * load<lanes>(in + (repeat == 1 ? x : x / repeat) * step.in.pixel_stride + channel) + beta;
  });
}

// Gives a convolution's input its border of zeros, with no gaps between pixels.
void pad(const Step& step, const Memory& memory, int y) {
  const int row = y - step.padding, channels = step.in.channels;
  const int64_t stride = step.out.pixel_stride;
  const int width =
      0 <= row && row < step.in.height ? greater(lesser(step.in.width, step.out.width - step.padding), 0) : 0;
  const int left = width ? step.padding : 0, zero = step.int8 ? 128 : 0;
  float* const out = memory.row(step.out, y);
  memset(out, zero, 4 * left * stride);
  memset(out + (left + width) * stride, zero, 4 * (step.out.width - left - width) * stride);
  const float* const in = width ? memory.row(step.in, row) : nullptr;
  for (int x = 0; x < width; ++x) {
    const float* const from = in + x * step.in.pixel_stride;
    float* const to = out + (left + x) * stride;
    if (step.int8) quantize(from, channels, step.alpha, reinterpret_cast<uint8_t*>(to));
    else
      for_channels(channels,
                   [&](int channel, auto lanes) YOLO_INLINE { store(to + channel, load<lanes>(from + channel)); });
  }
}

// The weights hold, for each output, its input's distance from the first input, or -1 for a zero.
void gather(const Step& step, const Memory& memory, int y) {
  const float* const in = memory.row(step.in, 0);
  const float* places = memory.weights + step.weights + int64_t{y} * step.out.width * step.out.channels;
  float* out = memory.row(step.out, y);
  for (int x = 0; x < step.out.width; ++x, out += step.out.pixel_stride) {
    for (int channel = 0; channel < step.out.channels; ++channel) {
      int32_t place;
      memcpy(&place, places++, sizeof place);
      out[channel] = place < 0 ? 0 : in[place];
    }
  }
}

// Over the channels of the row's one pixel.
void softmax(const Step& step, const Memory& memory, int y) {
  const float* const in = memory.row(step.in, y);
  float* const out = memory.row(step.out, y);
  const int count = step.out.channels;
  const float largest = *std::max_element(in, in + count);
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += out[i] = std::exp((in[i] - largest) * step.alpha);
  for (int i = 0; i < count; ++i) out[i] = static_cast<float>(out[i] / sum);
}

}  // namespace

void elementwise_rows(const Step& step, const Memory& memory, int begin, int end) {
  const bool linear = step.activation == Activation::leaky && step.slope == 1;
  for (int y = begin; y < end; ++y) {
    switch (step.kind) {
      case Kind::maxpool: maxpool(step, memory, y); break;
      case Kind::mean: mean(step, memory, y); break;
      case Kind::copy: copy(step, memory, y); break;
      case Kind::pad: pad(step, memory, y); break;
      case Kind::gather: gather(step, memory, y); break;
      case Kind::softmax: softmax(step, memory, y); break;
      default: combine(step, memory, y);
    }
    if (!linear) activate_row(step, memory.row(step.out, y), step.out.channels);
  }
}

}  // namespace yolo::net::YOLO_ISA
