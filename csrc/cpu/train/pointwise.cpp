// 1 x 1 convolutions: matrix products over runs of pixels that stay in the cache.
#include "gemm.h"

namespace yolo::train::YOLO_ISA {
namespace {

constexpr int64_t kRun = 384;

// to = from weights, for `count` pixels.
void mix(const Tensor& from, const float* weights, const Tensor& to, int64_t first, int64_t count) {
  multiply({count, to.channels, from.channels, from.pixel(first), from.stride, 1, weights, to.channels, to.pixel(first),
            to.stride, false});
}

void forward(const Convolution& job, int threads) {
  const int64_t channels = job.x.channels, filters = job.y.channels;
  const Buffer<float> transposed(channels * filters);
  for (int64_t block = 0; block < filters; block += 16) {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t f = block; f < lesser(block + 16, filters); ++f)
        transposed[c * filters + f] = job.weights[f * channels + c];
    }
  }
  for_parts(job.x.pixels(), threads, threads, [&](int64_t, int64_t begin, int64_t end) {
    for (; begin < end; begin += kRun) mix(job.x, transposed.data(), job.y, begin, lesser(kRun, end - begin));
  });
}

void backward(const Convolution& job, int threads) {
  const int64_t channels = job.x.channels, filters = job.y.channels;
  // The weights' gradient is found transposed if that leaves fewer lanes empty.
  const bool turned = channels * padded(filters) < filters * padded(channels);
  const Tensor &rows = turned ? job.x : job.y, &columns = turned ? job.y : job.x;
  const PartialSums sums(threads, job.d_weights ? channels * filters : 0);
  for_parts(job.x.pixels(), threads, threads, [&](int64_t part, int64_t begin, int64_t end) {
    float* const own = sums.cleared(part);
    for (; begin < end; begin += kRun) {
      const int64_t count = lesser(kRun, end - begin);
      if (job.dx.data) mix(job.y, job.weights, job.dx, begin, count);
      if (!job.d_weights) continue;
      multiply({rows.channels, columns.channels, count, rows.pixel(begin), 1, rows.stride, columns.pixel(begin),
                columns.stride, own, columns.channels, true});
    }
  });
  parallel_for(job.d_weights ? filters : 0, channels * filters > 16'384 ? threads : 1, [&](int64_t f) {
    for (int64_t c = 0; c < channels; ++c) {
      job.d_weights[f * channels + c] = static_cast<float>(sums.total(turned ? c * filters + f : f * channels + c));
    }
  });
}

}  // namespace

const Passes<Convolution> pointwise{forward, backward};

}  // namespace yolo::train::YOLO_ISA
