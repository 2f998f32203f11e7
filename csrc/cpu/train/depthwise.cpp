// Depthwise convolutions, a row and a vector of channels at a time, with that vector's weights in registers.
#include "lanes.h"

namespace yolo::train::YOLO_ISA {
namespace {

// The weights as [taps, padded channels].
struct ByTap : Buffer<float> {
  explicit ByTap(const Convolution& job) : Buffer(job.size * job.size * padded(job.x.channels)) {
    const int taps = job.size * job.size, channels = job.x.channels, stride = padded(channels);
    for (int tap = 0; tap < taps; ++tap) {
      for (int c = 0; c < stride; ++c) (*this)[tap * stride + c] = c < channels ? job.weights[c * taps + tap] : 0;
    }
  }
};

// For each output pixel of one row: begin(x), then tap(number, input) for each input under its window, then end(x).
template <int Size, class Begin, class Tap, class End>
YOLO_SHARED void slide(const Tensor input, int stride, int64_t image, int row, int width, int channel, Begin begin,
                       Tap tap, End end) {
  const int top = row * stride - Size / 2;
  const int64_t step = input.stride, line = input.width * step;
  const float* const origin = input.at(image, 0, 0) + channel;
  const bool rows_inside = top >= 0 && top + Size <= input.height;
  for (int x = 0; x < width; ++x) {
    const int left = x * stride - Size / 2;
    const int64_t corner = top * line + left * step;
    prefetch(origin, corner + (Size + stride - 1) * line);  // what the next row adds
    if (stride == 2)
      prefetch(origin, corner + Size * line), prefetch(origin, corner + Size * line + step),
          prefetch(origin, corner + (Size + 1) * line + step);
    begin(x);
    if (rows_inside && left >= 0 && left + Size <= input.width) {
#pragma GCC unroll 25
      for (int i = 0; i < Size * Size; ++i) tap(i, origin + (corner + i / Size * line + i % Size * step));
    } else {
#pragma GCC unroll 25
      for (int i = 0; i < Size * Size; ++i) {
        const unsigned down = top + i / Size, across = left + i % Size;
        if (down < unsigned(input.height) && across < unsigned(input.width))
          tap(i, origin + (corner + i / Size * line + i % Size * step));
      }
    }
    end(x);
  }
}

template <int Size>
void convolve_row(const Tensor& from, const float* weights, bool mirrored, int stride, const Tensor& to, int64_t image,
                  int row) {
  const int64_t step = to.stride, width = to.width;
  for (int c = 0; c < from.channels; c += kWidth) {
    const Lanes lanes(from.channels - c);
    float* const out = to.at(image, row, 0) + c;
    Floats own[Size * Size], sums[2];  // two, to halve the chain of additions
    for (int i = 0; i < Size * Size; ++i)
      own[i] = load(weights + (mirrored ? Size * Size - 1 - i : i) * padded(from.channels) + c);
    slide<Size>(
        from, stride, image, row, to.width, c,
        [&](int x) { sums[0] = sums[1] = Floats{}, prefetch(out, (x + width) * step); },
        [&](int i, const float* value) { sums[i % 2] += own[i] * lanes.get(value); },
        [&](int x) { lanes.put(out + x * step, sums[0] + sums[1]); });
  }
}

// One row of the input's gradient at stride 2. A pixel lies under every other row and column of taps, from `Top` on.
template <int Size, int Top>
void gather_row(const Convolution& job, const float* weights, int64_t image, int row) {
  const Tensor dy = job.y, dx = job.dx;
  for (int c = 0; c < dx.channels; c += kWidth) {
    const Lanes lanes(dx.channels - c);
    const float* const origin = dy.at(image, 0, 0) + c;
    float* const out = dx.at(image, row, 0) + c;
    const auto gather = [&](int x, int left) __attribute__((always_inline)) {
      Floats sum{};
#pragma GCC unroll 3
      for (int i = Top; i < Size; i += 2) {
#pragma GCC unroll 3
        for (int j = left; j < Size; j += 2) {
          const unsigned down = (row + Size / 2 - i) >> 1, across = (x + Size / 2 - j) >> 1;
          if (down >= unsigned(dy.height) || across >= unsigned(dy.width)) continue;
          sum += load(weights + (i * Size + j) * padded(dx.channels) + c) *
                 lanes.get(origin + (int64_t{down} * dy.width + across) * dy.stride);
        }
      }
      prefetch(out, (x + dx.width) * dx.stride);
      lanes.put(out + x * dx.stride, sum);
    };
    for (int x = 0; x < dx.width; x += 2) {
      gather(x, Size / 2 % 2);
      if (x + 1 < dx.width) gather(x + 1, 1 - Size / 2 % 2);
    }
  }
}

// Adds one output row's share of the weights' gradient to `sums`, [taps, padded channels].
template <int Size>
void correlate_row(const Convolution& job, int64_t image, int row, float* sums) {
  const int channels = job.x.channels;
  const int64_t step = job.y.stride;
  for (int c = 0; c < channels; c += kWidth) {
    const Lanes lanes(channels - c);
    const float* const dy = job.y.at(image, row, 0) + c;
    Floats own[Size * Size] = {}, gradient;
    slide<Size>(
        job.x, job.stride, image, row, job.y.width, c,
        [&](int x) { gradient = lanes.get(dy + x * step), prefetch(dy, (x + job.y.width) * step); },
        [&](int i, const float* value) { own[i] += gradient * lanes.get(value); }, [](int) {});
#pragma GCC unroll 25
    for (int i = 0; i < Size * Size; ++i)
      store(sums + i * padded(channels) + c, load(sums + i * padded(channels) + c) + own[i]);
  }
}

void forward(const Convolution& job, int threads) {
  const ByTap weights(job);
  const auto convolve = job.size == 3 ? convolve_row<3> : convolve_row<5>;
  const int height = job.y.height;
  for_parts(int64_t{job.y.images} * height, threads, threads, [&](int64_t, int64_t row, int64_t end) {
    for (; row < end; ++row) convolve(job.x, weights.data(), false, job.stride, job.y, row / height, row % height);
  });
}

void backward(const Convolution& job, int threads) {
  const ByTap weights(job);
  const auto convolve = job.size == 3 ? convolve_row<3> : convolve_row<5>;
  const auto correlate = job.size == 3 ? correlate_row<3> : correlate_row<5>;
  const int height = job.y.height, taps = job.size * job.size, stride = padded(job.x.channels);
  const PartialSums sums(threads, taps * stride);
  for_parts(int64_t{job.y.images} * height, threads, threads, [&](int64_t part, int64_t begin, int64_t end) {
    float* const own = sums.cleared(part);
    for (; begin < end; ++begin) {
      const int64_t image = begin / height;
      const int row = begin % height;
      if (job.d_weights) correlate(job, image, row, own);
      if (!job.dx.data) continue;
      if (job.stride == 1) {
        convolve(job.y, weights.data(), true, 1, job.dx, image, row);
        continue;
      }
      (job.size == 3 ? gather_row<3, 1> : gather_row<5, 0>)(job, weights.data(), image, 2 * row);
      if (2 * row + 1 < job.dx.height)
        (job.size == 3 ? gather_row<3, 0> : gather_row<5, 1>)(job, weights.data(), image, 2 * row + 1);
    }
  });
  for (int c = 0; job.d_weights && c < job.x.channels; ++c) {
    for (int tap = 0; tap < taps; ++tap)
      job.d_weights[c * taps + tap] = static_cast<float>(sums.total(tap * stride + c));
  }
}

}  // namespace

const Passes<Convolution> depthwise{forward, backward};

}  // namespace yolo::train::YOLO_ISA
