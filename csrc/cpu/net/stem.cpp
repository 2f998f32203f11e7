// The usual first layer: 3 x 3 on three channels, whose input has its border. With so little depth, a matrix product
// would load a value for each multiplication. Here one load serves every tap that lies over it.
#include "vectors.h"

namespace yolo::net::YOLO_ISA {
namespace {

constexpr int kSums = kRegisters * 3 / 4;  // `stem_pixels` in algorithms.py

template <int Stride, bool Pooled, int Lanes>
void convolve_row(const Step& step, const Memory& memory, int y) {
  using V = Floats<Lanes>;
  constexpr int kRows = Pooled ? 2 : 1, kPixels = kSums / kRows, kOutputs = kPixels / kRows;
  const Epilogue epilogue(step);
  const int64_t row_stride = step.in.row_stride, out_step = step.out.pixel_stride;
  const float* const image = memory.row(step.in, y * kRows * Stride);
  float* const row = memory.row(step.out, y);
  for (int next = 0; next < step.out.width; next += kOutputs) {
    const int first = lesser(next, step.out.width - kOutputs);  // the last run overlaps the one before
    for (int filter = 0; filter < step.out.channels; filter += Lanes) {
      const float* const kernel = memory.weights + step.weights + filter * 27;
      float* const out = row + first * out_step + filter;
      if (!step.out.ring) YOLO_UNROLL for (int x = 0; x < kOutputs; ++x) prefetch(out, (x + kOutputs) * out_step);
      V sums[kSums];
      YOLO_UNROLL for (V& sum : sums) sum = load<Lanes>(memory.weights + step.bias + filter);
      for (int ky = 0; ky < 3; ++ky) {
        _Pragma("GCC unroll 1") for (int channel = 0; channel < 3; ++channel) {
          V w[3];
          YOLO_UNROLL for (int kx = 0; kx < 3; ++kx) w[kx] =
              load<Lanes>(kernel + ((ky * 3 + kx) * 3 + channel) * Lanes);
          YOLO_UNROLL for (int r = 0; r < kRows; ++r) {
            const float* const in = image + (ky + r) * row_stride + first * kRows * Stride * 3 + channel;
            _Pragma("GCC unroll 64") for (int column = 0; column < (kPixels - 1) * Stride + 3; ++column) {
              const V value = splat<V>(in[3 * column]);
              YOLO_UNROLL for (int kx = 0; kx < 3; ++kx) {
                const int x = (column - kx) / Stride;
                if (column >= kx && (column - kx) % Stride == 0 && x < kPixels) sums[r * kPixels + x] += value * w[kx];
              }
            }
          }
        }
      }
      V results[kOutputs];
      YOLO_UNROLL for (int x = 0; x < kOutputs; ++x) {
        if constexpr (!Pooled) results[x] = sums[x];
        else
          results[x] =
              greater(greater(sums[2 * x], sums[2 * x + 1]), greater(sums[kPixels + 2 * x], sums[kPixels + 2 * x + 1]));
      }
      epilogue.activate(step, results);
      YOLO_UNROLL for (int x = 0; x < kOutputs; ++x) store(out + x * out_step, results[x]);
    }
  }
}

}  // namespace

void stem_rows(const Step& step, const Memory& memory, int begin, int end) {
  with_lanes(step.lanes, [&](auto lanes) {
    const auto convolve = step.stride_x == 2 ? convolve_row<2, false, lanes>
                          : step.pooled      ? convolve_row<1, true, lanes>
                                             : convolve_row<1, false, lanes>;
    for (int y = begin; y < end; ++y) convolve(step, memory, y);
  });
}

}  // namespace yolo::net::YOLO_ISA
