// Batch norm and its activation together. Each direction reads its tensors twice: once for sums, and once to write.
#include <cmath>

#include "lanes.h"

namespace yolo::train::YOLO_ISA {
namespace {

constexpr int64_t kPartPixels = 16'384;  // at most, so that sums in single precision stay accurate

int parts_for(const Tensor& x, int threads) {
  return static_cast<int>(ceil_div(ceil_div(x.pixels(), kPartPixels), threads) * threads);
}

// Calls visit(channel, lanes, begin, end) for each vector of channels in short runs of pixels, which lie in the L1
// cache.
template <class Visit>
YOLO_SHARED void for_runs(int channels, int64_t begin, int64_t end, Visit visit) {
  const int64_t run = greater(512 / channels, 4);
  for (; begin < end; begin += run) {
    for (int c = 0; c < channels; c += kWidth) visit(c, Lanes(channels - c), begin, lesser(begin + run, end));
  }
}

// Before the activation, y = gain x + shift.
struct Line {
  const Buffer<float> inverse, gain, shift;  // `inverse` is 1 over the deviation

  explicit Line(const Norm& job) : inverse(job.x.channels), gain(job.x.channels), shift(job.x.channels) {
    for (int c = 0; c < job.x.channels; ++c) {
      inverse[c] = 1 / std::sqrt(job.variance[c] + job.epsilon);
      gain[c] = job.scale[c] * inverse[c];
      shift[c] = job.bias[c] - gain[c] * job.mean[c];
    }
  }
};

void forward(const Norm& job, int threads) {
  const Tensor x = job.x;
  const Walker x_at{x}, y_at{job.y};
  const int stride = padded(x.channels), parts = parts_for(x, threads);
  const float* const pivot = x.at(0, x.height / 2, x.width / 2);  // sums about a typical value cancel less
  const PartialSums sums(parts, 2 * stride);
  for_parts(x.pixels(), parts, threads, [&, x_at](int64_t part, int64_t begin, int64_t end) {
    float* const own = sums.cleared(part);
    for_runs(x.channels, begin, end, [&](int c, Lanes lanes, int64_t pixel, int64_t last) {
      const Floats centre = lanes.get(pivot + c);
      Floats sum{}, squares{};
      for (; pixel < last; ++pixel) {
        const Floats value = lanes.get(x_at(pixel, c)) - centre;
        sum += value, squares += value * value;
      }
      store(own + c, load(own + c) + sum), store(own + stride + c, load(own + stride + c) + squares);
    });
  });
  for (int c = 0; c < x.channels; ++c) {
    const double offset = sums.total(c) / x.pixels(), variance = sums.total(stride + c) / x.pixels() - offset * offset;
    job.mean[c] = static_cast<float>(pivot[c] + offset);
    job.variance[c] = static_cast<float>(variance < 0 ? 0 : variance);
  }
  const Line line(job);
  for_parts(x.pixels(), threads, threads, [&, x_at, y_at, slope = job.slope](int64_t, int64_t begin, int64_t end) {
    for_runs(x.channels, begin, end, [&](int c, Lanes lanes, int64_t pixel, int64_t last) {
      const Floats gain = lanes.get(&line.gain[c]), shift = lanes.get(&line.shift[c]);
      for (; pixel < last; ++pixel) {
        const Floats value = lanes.get(x_at(pixel, c)) * gain + shift;
        lanes.put(y_at(pixel, c), value > 0 ? value : value * slope);
      }
    });
  });
}

void backward(const Norm& job, int threads) {
  const Tensor x = job.x;
  const Walker x_at{x}, dy_at{job.y}, dx_at{job.dx};
  const int stride = padded(x.channels), parts = parts_for(x, threads);
  const Line line(job);
  // Calls use(pixel, x - mean, the gradient before the activation) for each pixel of a run.
  const auto for_pixels = [&, x_at, dy_at, slope = job.slope](int c, Lanes lanes, int64_t pixel, int64_t last,
                                                              auto use) {
    const Floats gain = lanes.get(&line.gain[c]), shift = lanes.get(&line.shift[c]), mean = lanes.get(job.mean + c);
    for (; pixel < last; ++pixel) {
      const Floats value = lanes.get(x_at(pixel, c)), gradient = lanes.get(dy_at(pixel, c));
      use(pixel, value - mean, value * gain + shift > 0 ? gradient : gradient * slope);
    }
  };
  const PartialSums sums(parts, 2 * stride);
  for_parts(x.pixels(), parts, threads, [&, for_pixels](int64_t part, int64_t begin, int64_t end) {
    float* const own = sums.cleared(part);
    for_runs(x.channels, begin, end, [&](int c, Lanes lanes, int64_t first, int64_t last) {
      Floats sum{}, moment{};
      for_pixels(c, lanes, first, last,
                 [&](int64_t, Floats centred, Floats gradient) { sum += gradient, moment += gradient * centred; });
      store(own + c, load(own + c) + sum), store(own + stride + c, load(own + stride + c) + moment);
    });
  });
  const Buffer<float> offsets(x.channels),
      tilts(x.channels);  // what the gradient loses through the mean and the variance
  for (int c = 0; c < x.channels; ++c) {
    job.d_bias[c] = static_cast<float>(sums.total(c));
    job.d_scale[c] = static_cast<float>(sums.total(stride + c) * line.inverse[c]);
    offsets[c] = job.d_bias[c] / x.pixels();
    tilts[c] = job.d_scale[c] * line.inverse[c] / x.pixels();
  }
  for_parts(x.pixels(), threads, threads, [&, dx_at, for_pixels](int64_t, int64_t begin, int64_t end) {
    for_runs(x.channels, begin, end, [&](int c, Lanes lanes, int64_t first, int64_t last) {
      const Floats gain = lanes.get(&line.gain[c]), offset = lanes.get(&offsets[c]), tilt = lanes.get(&tilts[c]);
      for_pixels(c, lanes, first, last, [&](int64_t pixel, Floats centred, Floats gradient) {
        lanes.put(dx_at(pixel, c), gain * (gradient - offset - tilt * centred));
      });
    });
  });
}

}  // namespace

const Passes<Norm> norm{forward, backward};

}  // namespace yolo::train::YOLO_ISA
