// Convolutions in which each channel has a kernel of its own.
#include "vectors.h"

namespace yolo::net::YOLO_ISA {
namespace {

alignas(64) constexpr float kZeros[kLanes] = {};

// Rows rows of output, for the usual windows. The kernel stays in registers and each input is loaded once: a column
// adds to every output that it lies under, and the oldest of those is then complete.
template <int Size, int Stride, int Rows, int Lanes>
void slide(const Step& step, const Memory& memory, int y) {
  using V = Floats<Lanes>;
  constexpr int kInputs = Size + (Rows - 1) * Stride, kOpen = (Size - 1) / Stride + 1, kPadding = Size / 2;
  constexpr int kLead = kPadding / Stride;  // the outputs that are open before the first is complete
  const Epilogue epilogue(step);
  const int width = step.in.width;
  const int64_t in_step = step.in.pixel_stride, out_step = step.out.pixel_stride;
  const float* rows[kInputs];
  bool whole = true;
  for (int i = 0; i < kInputs; ++i) {
    const int row = y * Stride - kPadding + i;
    rows[i] = 0 <= row && row < step.in.height ? memory.row(step.in, row) : nullptr;
    whole &= rows[i] != nullptr;
  }
  float* targets[Rows];
  for (int r = 0; r < Rows; ++r) targets[r] = memory.row(step.out, y + r);

  const auto run = [&](auto inside) YOLO_INLINE {
    for (int channel = 0; channel < step.out.channels; channel += Lanes) {
      const float* kernel = memory.weights + step.weights + channel * Size * Size;
      const V bias = load<Lanes>(memory.weights + step.bias + channel);
      V w[Size][Size], sums[Rows][kOpen];  // sums[r][0] is the oldest
      YOLO_UNROLL for (int i = 0; i < Size * Size; ++i) w[i / Size][i % Size] = load<Lanes>(kernel + i * Lanes);
      YOLO_UNROLL for (int i = 0; i < Rows * kOpen; ++i) sums[i / kOpen][i % kOpen] = bias;
      int64_t from = channel, to = channel;

      const auto add_column = [&](auto tap) YOLO_INLINE {  // which of the oldest output's taps it lies under
        YOLO_UNROLL for (int i = 0; i < kInputs; ++i) {
          const V x = load<Lanes>(inside || rows[i] ? rows[i] + from : kZeros);
          YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
            YOLO_UNROLL for (int j = 0; j < kOpen; ++j) {
              const int ky = i - r * Stride, kx = tap - j * Stride;
              if (0 <= ky && ky < Size && 0 <= kx) sums[r][j] += x * w[ky][kx];
            }
          }
        }
        from += in_step;
      };
      const auto emit = [&]() YOLO_INLINE {
        YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
          store(targets[r] + to, leaky(sums[r][0], epilogue.slope));
          YOLO_UNROLL for (int j = 1; j < kOpen; ++j) sums[r][j - 1] = sums[r][j];
          sums[r][kOpen - 1] = bias;
        }
        to += out_step;
      };

      constexpr int kBefore = Size - Stride - kPadding;  // columns that come before the first output's last Stride
      unrolled<kBefore>([&](auto i) YOLO_INLINE { add_column(Constant<kPadding + decltype(i)::value>{}); });
      int column = kBefore, x = 0;
      for (; column + Stride <= width; column += Stride, ++x) {
        unrolled<Stride>([&](auto i) YOLO_INLINE { add_column(Constant<Size - Stride + decltype(i)::value>{}); });
        emit();
      }
      if (Stride == 2 && column < width) add_column(Constant<Size - Stride>{});
      YOLO_UNROLL for (int i = 0; i <= kLead; ++i) {
        if (x++ < step.out.width) emit();
      }
    }
  };
  if (whole) run(std::true_type{});
  else run(std::false_type{});
}

void any_window(const Step& step, const Memory& memory, int y) {
  with_lanes(step.lanes, [&](auto lanes) {
    const float slope = Epilogue(step).slope;
    for (int x = 0; x < step.out.width; ++x) {
      for (int channel = 0; channel < step.out.channels; channel += lanes) {
        const float* kernel = memory.weights + step.weights + channel * packed_depth(step);
        auto sum = load<lanes>(memory.weights + step.bias + channel);
        for (int ky = 0; ky < step.size; ++ky) {
          const int row = y * step.stride_y - step.padding + ky * step.dilation;
          for (int kx = 0; kx < step.size; ++kx, kernel += lanes) {
            const int column = x * step.stride_x - step.padding + kx * step.dilation;
            if (row < 0 || row >= step.in.height || column < 0 || column >= step.in.width) continue;
            sum +=
                load<lanes>(kernel) * load<lanes>(memory.row(step.in, row) + column * step.in.pixel_stride + channel);
          }
        }
        store(memory.row(step.out, y) + x * step.out.pixel_stride + channel, leaky(sum, slope));
      }
    }
  });
}

// Computes one or two rows, and returns how many.
int some_rows(const Step& step, const Memory& memory, int y, int left) {
  const int size = step.size, stride = step.stride_x;
  const bool usual = step.dilation == 1 && step.padding == size / 2 && stride == step.stride_y &&
                     step.in.width >= size && step.out.width == (step.in.width - 1) / stride + 1;
  const auto run = [&](auto window, auto by, auto rows) {
    with_lanes(step.lanes, [&](auto lanes) {
      slide<decltype(window)::value, decltype(by)::value, decltype(rows)::value, lanes>(step, memory, y);
    });
    return rows();
  };
  constexpr Constant<1> one;
  constexpr Constant<2> two;
  if (usual && size == 3 && stride == 1)
    return left > 1 && kRegisters == 32 ? run(Constant<3>{}, one, two) : run(Constant<3>{}, one, one);
  if (usual && size == 3 && stride == 2) return run(Constant<3>{}, two, one);
  if (usual && size == 5 && stride <= 2)
    return stride == 1 ? run(Constant<5>{}, one, one) : run(Constant<5>{}, two, one);
  any_window(step, memory, y);
  return 1;
}

}  // namespace

void depthwise_rows(const Step& step, const Memory& memory, int begin, int end) {
  for (int y = begin, ready = begin; y < end; ++y) {
    if (y == ready) ready += some_rows(step, memory, y, end - y);
    if (!Epilogue(step).fused) activate_row(step, memory.row(step.out, y), round_up(step.out.channels, step.lanes));
  }
}

}  // namespace yolo::net::YOLO_ISA
