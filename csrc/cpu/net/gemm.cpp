// A convolution as a matrix product, in float32 or int8. The input has its border already, so a pixel's patch is a
// few runs of values at fixed distances from its corner.
#include "int8.h"

namespace yolo::net::YOLO_ISA {
namespace {

// One panel of filters over consecutive output pixels.
struct Run {
  const Step& step;
  const float *in, *weights, *scale, *bias, *residual;
  float* out;
  int column;        // of the next pixel
  int64_t row_skip;  // what `in` jumps when a row ends
  Prefetcher next_panel;
  bool fetch_input, fetch_output;
};

// The micro-kernel, `count` times over: Rows pixels by Vectors vectors of filters, summed in registers.
template <int Rows, int Vectors, int Lanes, bool Int8>
__attribute__((noinline)) void multiply(Run& run, int64_t count) {
  using V = Floats<Lanes>;
  using Sum = std::conditional_t<Int8, IntsLike<V>, V>;
  constexpr bool kWidest = Vectors == kRegisters / 8;  // the panels of every layer with many weights
  constexpr int kAhead = 24;                           // pixels
  const Step& step = run.step;
  const Epilogue epilogue(step);
  const bool joined = step.dilation == 1 && step.in.pixel_stride == step.in.channels;  // a row of taps is one run
  const int64_t runs_across = joined ? 1 : step.size, depth = step.in.channels * (joined ? step.size : 1);
  const int64_t in_step = step.stride_x * step.in.pixel_stride, weight_step = panel_width(step);
  const int64_t out_step = step.out.pixel_stride, residual_step = step.other.pixel_stride;
  const int64_t tap_row = step.dilation * step.in.row_stride, tap_column = step.dilation * step.in.pixel_stride;
  const int size = step.size, width = step.out.width;
  Prefetcher prefetcher = run.next_panel;

  for (; count > 0; --count) {
    const float* in[Rows];
    if (run.row_skip == 0) {
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) in[r] = run.in + r * in_step;
      run.in += Rows * in_step;
    } else {
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
        in[r] = run.in;
        run.in += in_step;
        if (++run.column == width) run.column = 0, run.in += run.row_skip;
      }
    }

    // The processor's own prefetchers do not follow short rows that are read and written side by side.
    if (run.fetch_input) {
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
        for (int i = 0; i < depth; i += kLine) prefetch(in[r], kAhead * in_step + i);
      }
    }
    if (run.fetch_output) {
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
        YOLO_UNROLL for (int i = 0; i < Vectors * Lanes; i += kLine) prefetch(run.out, (r + kAhead) * out_step + i);
      }
    }
    Sum sums[Rows * Vectors];
    YOLO_UNROLL for (int v = 0; v < Vectors; ++v) {
      Sum start;
      memcpy(&start, (Int8 ? run.scale + weight_step : run.bias) + v * Lanes, sizeof start);
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r * Vectors + v] = start;
    }
    const float* weights = run.weights;
    int64_t across = 0, corner = 0, runs = size * runs_across;
    do {
      int64_t k = corner + across * tap_column;
      const int64_t end = k + depth;
      do {
        V w[Vectors];
        YOLO_UNROLL for (int v = 0; v < Vectors; ++v) w[v] = load<Lanes>(weights + v * Lanes);
        YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
          YOLO_UNROLL for (int v = 0; v < Vectors; ++v) {
            Sum& sum = sums[r * Vectors + v];
            if constexpr (Int8) sum = multiply_add(sum, in[r] + k, w[v]);
            else sum += in[r][k] * w[v];
          }
        }
        weights += weight_step;
        if constexpr (kWidest) prefetcher.advance();
      } while (++k < end);
      if (++across == runs_across) across = 0, corner += tap_row;
    } while (--runs);

    V values[Rows * Vectors];
    YOLO_UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
      const int lane = i % Vectors * Lanes;
      values[i] = __builtin_convertvector(sums[i], V);
      if constexpr (Int8) values[i] = values[i] * load<Lanes>(run.scale + lane) + load<Lanes>(run.bias + lane);
    }
    epilogue.activate(step, values);
    if (const float* residual = run.residual) {
      YOLO_UNROLL for (int r = 0; r < Rows; ++r, residual += residual_step) {
        YOLO_UNROLL for (int v = 0; v < Vectors; ++v) values[r * Vectors + v] += load<Lanes>(residual + v * Lanes);
      }
    }
    float* out = run.out;
    YOLO_UNROLL for (int r = 0; r < Rows; ++r, out += out_step) {
      YOLO_UNROLL for (int v = 0; v < Vectors; ++v) store(out + v * Lanes, values[r * Vectors + v]);
    }
    run.out += Rows * out_step;
    if (run.residual) run.residual += Rows * residual_step;
  }
  run.next_panel = prefetcher;
}

constexpr int rows_for(int vectors) {
  return kRegisters == 32 ? (vectors == 4 ? 6 : vectors == 1 ? 10 : 8) : vectors == 2 ? 6 : 10;
}

template <int Vectors, int Lanes, bool Int8, int Rows = rows_for(Vectors)>
void multiply_pixels(Run& run, int64_t pixels) {
  if (pixels >= Rows) multiply<Rows, Vectors, Lanes, Int8>(run, pixels / Rows);
  if constexpr (Rows > 1) multiply_pixels<Vectors, Lanes, Int8, (Rows > 4 ? 4 : Rows / 2)>(run, pixels % Rows);
}

// Too large to be in the L2 cache still.
bool is_large(const View& view) { return !view.ring && view.height * view.row_stride > 200'000; }

// The pixels from `first` on must not cross the end of a ring.
void run_panel(const Step& step, const Memory& memory, int panel, int64_t first, int64_t pixels) {
  const int y = static_cast<int>(first / step.out.width), x = static_cast<int>(first % step.out.width);
  const int filter = panel * panel_width(step);
  const int vectors = lesser<int>(step.vectors, divide_up(step.out.channels - filter, step.lanes));
  const int64_t panel_floats = packed_depth(step) * panel_width(step), in_step = step.stride_x * step.in.pixel_stride;
  const float* weights = memory.weights + step.weights + panel * panel_floats;
  const float* upcoming = panel + 1 < panel_count(step) ? weights + panel_floats : memory.weights + step.weights;
  Run run{step,
          memory.row(step.in, y * step.stride_y) + x * in_step,
          weights,
          memory.weights + step.scale + 2 * filter,  // in int8, each panel's scales and then the start of its sums
          memory.weights + step.bias + filter,
          step.other.channels ? memory.row(step.other, y) + x * step.other.pixel_stride + filter : nullptr,
          memory.row(step.out, y) + x * step.out.pixel_stride + filter,
          x,
          step.stride_y * step.in.row_stride - step.out.width * in_step,
          Prefetcher(upcoming, panel_floats, packed_depth(step) * divide_up(pixels, rows_for(vectors))),
          panel == 0 && step.size == 1 && step.in.channels <= 256 && is_large(step.in),
          is_large(step.out)};

  if (step.lanes < kLanes)
    return with_lanes(step.lanes, [&](auto lanes) { multiply_pixels<1, lanes, false>(run, pixels); });
  unrolled<kRegisters / 8>([&](auto index) {
    if (vectors != index + 1) return;
#ifdef YOLO_INT8
    if (step.int8) return multiply_pixels<index + 1, kLanes, true>(run, pixels);
#endif
    multiply_pixels<index + 1, kLanes, false>(run, pixels);
  });
}

}  // namespace

void gemm_rows(const Step& step, const Memory& memory, int begin, int end) {
  while (begin < end) {
    int rows = end - begin;
    if (const int ring = step.in.ring)
      rows = lesser(rows, ring - begin % ring);  // the window is then 1 x 1, at stride 1
    if (const int ring = step.out.ring) rows = lesser(rows, ring - begin % ring);
    const int64_t last = int64_t{begin + rows} * step.out.width, block = panel_count(step) > 1 ? step.block : last;
    for (int64_t first = int64_t{begin} * step.out.width; first < last; first += block) {
      for (int panel = 0; panel < panel_count(step); ++panel)
        run_panel(step, memory, panel, first, lesser(block, last - first));
    }
    begin += rows;
  }
}

void gemm_task(const Step& step, const Memory& memory, Split split, int task) {
  const int64_t pixels = int64_t{step.out.height} * step.out.width, rows = rows_for(step.vectors);
  const auto start = [&](int block) {
    return lesser(pixels, rows * part_start(divide_up(pixels, rows), split.blocks, block));
  };
  const int block = task / split.panels;
  if (start(block) < start(block + 1))
    run_panel(step, memory, task % split.panels, start(block), start(block + 1) - start(block));
}

}  // namespace yolo::net::YOLO_ISA
