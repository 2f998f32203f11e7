// Forward and backward passes of the layers that torch trains slowly on a CPU. The .cpp files here but bindings.cpp
// are compiled once per instruction set, with fused multiply-add. Results depend on the number of threads, never on
// their timing.
#pragma once

#include <cstdint>

namespace yolo::train {

// Channels-last values. It may be some of the channels of a wider tensor.
struct Tensor {
  float* data;
  int64_t stride;  // from one pixel to the next
  int images, height, width, channels;

  int64_t pixels() const { return int64_t{images} * height * width; }
  float* pixel(int64_t index) const { return data + index * stride; }
  float* at(int64_t image, int y, int x) const { return pixel((image * height + y) * width + x); }
};

// In a backward pass `y` holds the output's gradient. `dx.data` and `d_weights` are null where they are not wanted.
struct Convolution {
  Tensor x, y, dx;
  const float* weights;  // [filters, size, size, channels / groups]
  float* d_weights;
  int size, stride;  // the padding is size / 2
};

// Batch norm, and then an activation that multiplies negative values by `slope`. `y` is as in `Convolution`,
// and `dx` may be `x`.
struct Norm {
  Tensor x, y, dx;
  const float *scale, *bias;
  float *mean, *variance;  // of the batch: the forward pass writes them and the backward pass reads them
  float *d_scale, *d_bias;
  float epsilon, slope;
};

template <class Job>
struct Passes {
  void (*forward)(const Job&, int threads);
  void (*backward)(const Job&, int threads);
};

struct Kernels {
  const char* name;
  const Passes<Convolution>&pointwise, &depthwise, &winograd;
  const Passes<Norm>& norm;
  void (*dropout)(const Tensor& x, const Tensor& y, float probability, uint64_t seed, int threads);
};

#ifdef YOLO_ISA
namespace YOLO_ISA {
extern const Passes<Convolution> pointwise;  // size 1, stride 1
extern const Passes<Convolution> depthwise;  // size 3 or 5, stride 1 or 2
extern const Passes<Convolution> winograd;   // size 3, stride 1, channels and filters in multiples of 16
extern const Passes<Norm> norm;
void dropout(const Tensor& x, const Tensor& y, float probability, uint64_t seed, int threads);
}  // namespace YOLO_ISA
#endif

}  // namespace yolo::train
