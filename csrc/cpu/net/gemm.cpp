// A convolution as a matrix product, in float32 or int8. The input has its border already, so a pixel's patch is a
// few runs of values at fixed distances from its corner.
#include "vectors.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace yolo::net::YOLO_ISA {

#if defined(__AVX512F__) && YOLO_VECTOR_BYTES == 64
#define YOLO_DOT "vpdpbusd %2, %1, %0"
bool has_int8() { return __builtin_cpu_supports("avx512vnni"); }
#elif defined(__AVX2__) && YOLO_VECTOR_BYTES == 32 && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define YOLO_DOT "%{vex%} vpdpbusd %2, %1, %0"
bool has_int8() {
  unsigned features, unused;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features >> 4 & 1;  // AVX-VNNI
}
#else
bool has_int8() { return false; }
#endif

namespace {

// One panel of filters over consecutive output pixels.
struct Run {
  const Step& step;
  const float *in, *weights, *scale, *bias, *residual;
  float* out;
  int column;        // of the next pixel
  int64_t row_skip;  // what `in` jumps when a row ends
  Prefetcher next_panel;
};

// In int8, each lane of `sum` is an integer and gains four products of an unsigned and a signed byte.
template <bool Int8, class V>
YOLO_SHARED void multiply_add(V& sum, const float* input, V weights) {
  if constexpr (Int8) {
#ifdef YOLO_DOT
    int32_t bytes;
    memcpy(&bytes, input, 4);
    V result = sum;
    asm(YOLO_DOT : "+v"(result) : "v"(bytes + IntsLike<V>{}), "v"(weights));
    sum = result;
#endif
  } else {
    sum += *input * weights;
  }
}

// The micro-kernel, `count` times over: Rows pixels by Vectors vectors of filters, summed in registers.
template <int Rows, int Vectors, int Lanes, bool Int8>
__attribute__((noinline)) void multiply(Run& run, int64_t count) {
  using V = Floats<Lanes>;
  constexpr bool kWidest = Vectors == kRegisters / 8;  // the panels of every layer with many weights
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

    V sums[Rows][Vectors];
    YOLO_UNROLL for (int v = 0; v < Vectors; ++v) {
      const V start = Int8 ? load<Lanes>(run.scale + weight_step + v * Lanes) : load<Lanes>(run.bias + v * Lanes);
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = start;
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
          YOLO_UNROLL for (int v = 0; v < Vectors; ++v) multiply_add<Int8>(sums[r][v], in[r] + k, w[v]);
        }
        weights += weight_step;
        if constexpr (kWidest) prefetcher.advance();
      } while (++k < end);
      if (++across == runs_across) across = 0, corner += tap_row;
    } while (--runs);

    const auto finish = [&](auto adding) YOLO_INLINE {
      float* out = run.out;
      const float* residual = run.residual;
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) {
        YOLO_UNROLL for (int v = 0; v < Vectors; ++v) {
          V x = sums[r][v];
          if constexpr (Int8) {
            x = __builtin_convertvector(bit_cast<IntsLike<V>>(x), V) * load<Lanes>(run.scale + v * Lanes) + load<Lanes>(run.bias + v * Lanes);
          }
          x = leaky(x, epilogue.slope);
          if constexpr (adding) x += load<Lanes>(residual + v * Lanes);
          store(out + v * Lanes, x);
        }
        out += out_step;
        if constexpr (adding) residual += residual_step;
      }
    };
    if (run.residual && epilogue.fused) finish(std::true_type{});
    else finish(std::false_type{});
    if (!epilogue.fused) activate(step, run.out, run.residual, Rows, Vectors * Lanes);
    run.out += Rows * out_step;
    if (run.residual) run.residual += Rows * residual_step;
  }
  run.next_panel = prefetcher;
}

constexpr int rows_for(int vectors) { return kRegisters == 32 ? (vectors == 4 ? 6 : vectors == 1 ? 10 : 8) : vectors == 2 ? 6 : 10; }

template <int Vectors, int Lanes, bool Int8, int Rows = rows_for(Vectors)>
void multiply_pixels(Run& run, int64_t pixels) {
  if (pixels >= Rows) multiply<Rows, Vectors, Lanes, Int8>(run, pixels / Rows);
  if constexpr (Rows > 1) multiply_pixels<Vectors, Lanes, Int8, (Rows > 4 ? 4 : Rows / 2)>(run, pixels % Rows);
}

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
          Prefetcher(upcoming, panel_floats, packed_depth(step) * divide_up(pixels, rows_for(vectors)))};

  if (step.lanes < kLanes) return with_lanes(step.lanes, [&](auto lanes) { multiply_pixels<1, lanes, false>(run, pixels); });
  unrolled<kRegisters / 8>([&](auto index) {
    if (vectors != index + 1) return;
#ifdef YOLO_DOT
    if (step.int8) return multiply_pixels<index + 1, kLanes, true>(run, pixels);
#endif
    multiply_pixels<index + 1, kLanes, false>(run, pixels);
  });
}

}  // namespace

void gemm_rows(const Step& step, const Memory& memory, int begin, int end) {
  while (begin < end) {
    int rows = end - begin;
    if (const int ring = step.in.ring) rows = lesser(rows, ring - begin % ring);  // the window is then 1 x 1, at stride 1
    if (const int ring = step.out.ring) rows = lesser(rows, ring - begin % ring);
    const int64_t last = int64_t{begin + rows} * step.out.width, block = panel_count(step) > 1 ? step.block : last;
    for (int64_t first = int64_t{begin} * step.out.width; first < last; first += block) {
      for (int panel = 0; panel < panel_count(step); ++panel) run_panel(step, memory, panel, first, lesser(block, last - first));
    }
    begin += rows;
  }
}

void gemm_task(const Step& step, const Memory& memory, Split split, int task) {
  const int64_t pixels = int64_t{step.out.height} * step.out.width, rows = rows_for(step.vectors);
  const auto start = [&](int block) { return lesser(pixels, rows * part_start(divide_up(pixels, rows), split.blocks, block)); };
  const int block = task / split.panels;
  if (start(block) < start(block + 1)) run_panel(step, memory, task % split.panels, start(block), start(block + 1) - start(block));
}

}  // namespace yolo::net::YOLO_ISA
