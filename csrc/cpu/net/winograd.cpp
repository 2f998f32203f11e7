// 3 x 3 convolutions at stride 1 or 2 by Winograd's method. A block of tiles is transformed, and then for each panel
// of filters multiplied at every point and transformed back. Transformed weights are several times larger, so those
// of large layers are made on the way, in registers and the L1 cache.
#include <array>

#include "toom_cook.h"

namespace yolo::net::YOLO_ISA {
namespace {

using V = Floats<>;
constexpr int kPanel = 2 * kLanes, kMostRows = kRegisters == 32 ? 13 : 6;

// A block of tiles in a thread's scratch memory, laid out in the order in which the products read it.
//   inputs    [chunk of channels][point][group of tiles][line of channels][tile][kLine]
//   products  [point][tile][kPanel]
struct Block {
  int tiles, groups, rows;  // a group has `rows` tiles, and the last the rest
  int chunk, side;
  int64_t point_stride, product_stride;  // an odd number of cache lines, which spreads the points over the cache's sets
  int64_t products, mixed_rows, mixed_panel, end;  // offsets; the inputs come first

  Block(const Step& step, int count) : tiles(count), side(tile_points(step.tile, step.stride_x)) {
    rows = divide_up(tiles, divide_up(tiles, kMostRows)), groups = divide_up(tiles, rows);
    chunk = step.chunk ? step.chunk : round_up(step.in.channels, kLine);
    point_stride = int64_t{tiles} * chunk | kLine;
    product_stride = round_up(tiles * kPanel, kLine) | kLine;
    products = divide_up(step.in.channels, chunk) * side * side * point_stride;
    mixed_rows = products + side * side * product_stride;
    mixed_panel = mixed_rows + 2 * 3 * step.chunk * kPanel;
    end = mixed_panel + step.chunk * kPanel;
  }

  int rows_of(int group) const { return lesser(rows, tiles - group * rows); }
};

struct Product {
  const float *inputs, *weights;
  int64_t weight_step;
  int depth;
  float* sums;
  bool adding;  // to the sums of earlier chunks
  Taps taps;
  float* mixed;  // where a mixing kernel leaves its weights for the other groups
  Prefetcher upcoming;
};

// The micro-kernel: Rows tiles by one panel at one point.
template <int Rows, bool Mixing>
void multiply(Product& job) {
  V sums[Rows][2];
  YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] = sums[r][1] = V{};
  const float *inputs = job.inputs, *weights = job.weights;
  float* mixed = job.mixed;
  const float second = job.taps.of[1], third = job.taps.of[2];
  const int64_t weight_step = job.weight_step;
  Prefetcher prefetcher = job.upcoming;
  YOLO_UNROLL for (int i = 0; i < Rows * kPanel; i += kLine) __builtin_prefetch(job.sums + i, 1);
  int left = job.depth;
  do {
    const float *ahead = inputs + 2 * Rows * kLine, *const end = inputs + lesser(left, kLine);
    do {
      V w[2];
      YOLO_UNROLL for (int v = 0; v < 2; ++v) {
        const float* tap = weights + v * kLanes;
        w[v] = load(tap);
        if constexpr (Mixing) store(mixed + v * kLanes, w[v] = w[v] + second * load(tap + kPanel) + third * load(tap + 2 * kPanel));
      }
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] += inputs[r * kLine] * w[0], sums[r][1] += inputs[r * kLine] * w[1];
      weights += weight_step;
      if constexpr (Mixing) mixed += kPanel;
      prefetcher.advance();
      __builtin_prefetch(ahead), ahead += Rows;
    } while (++inputs < end);
    inputs += (Rows - 1) * kLine;
  } while ((left -= kLine) > 0);
  job.upcoming = prefetcher;
  float* const out = job.sums;
  if (job.adding) {
    YOLO_UNROLL for (int i = 0; i < 2 * Rows; ++i) store(out + i * kLanes, sums[i / 2][i % 2] + load(out + i * kLanes));
  } else {
    YOLO_UNROLL for (int i = 0; i < 2 * Rows; ++i) store(out + i * kLanes, sums[i / 2][i % 2]);
  }
}

template <bool Mixing, int... Index>
constexpr std::array<void (*)(Product&), kMostRows> kernels_for(std::integer_sequence<int, Index...>) {
  return {multiply<Index + 1, Mixing>...};
}
template <bool Mixing>
constexpr auto kKernels = kernels_for<Mixing>(std::make_integer_sequence<int, kMostRows>{});

// Every group of tiles at one point. With `mixing`, the first group's kernel makes the weights.
void multiply_groups(const Block& block, Product& job, const float* inputs, float* sums, bool mixing) {
  for (int group = 0; group < block.groups; ++group) {
    job.inputs = inputs + int64_t{group} * block.rows * block.chunk, job.sums = sums + group * block.rows * kPanel;
    (mixing ? kKernels<true> : kKernels<false>)[block.rows_of(group) - 1](job);
    if (mixing) job.weights = job.mixed, job.weight_step = kPanel, mixing = false;
  }
}

// The weights are [point][channel][kPanel].
void multiply_stored(const Step& step, const Block& block, const float* weights, float* scratch) {
  const int channels = step.in.channels;
  const int64_t floats = int64_t{channels} * kPanel;
  for (int point = 0; point < block.side * block.side; ++point, weights += floats) {
    const Prefetcher upcoming(weights + round_up(2048, floats), floats, channels * block.groups);
    Product job{nullptr, weights, kPanel, channels, nullptr, false, {}, nullptr, upcoming};
    multiply_groups(block, job, scratch + point * block.point_stride, scratch + block.products + point * block.product_stride, false);
  }
}

// The weights are [chunk][kernel row][channel][kernel column][kPanel]. Rows are mixed here, and columns in the kernel.
void multiply_mixed(const Step& step, const Block& block, const float* weights, float* scratch) {
  const int side = block.side;
  Taps taps[16];
  for (int i = 0; i < side; ++i) taps[i] = taps_at(step.tile, step.stride_x, i);
  const float* inputs = scratch;
  for (int first = 0; first < step.in.channels; first += step.chunk) {
    const int depth = lesser(step.chunk, step.in.channels - first), floats = depth * 3 * kPanel;
    const Prefetcher upcoming(weights + 3 * floats, 3 * floats, side * side * depth * block.groups);
    Product job{nullptr, nullptr, 0, depth, nullptr, first > 0, {}, scratch + block.mixed_panel, upcoming};
    float *sums = scratch + block.products, *const rows = scratch + block.mixed_rows;
    for (int i = 0; i < side; ++i) {
      const float* row = taps[i].only() >= 0 ? weights + taps[i].only() * floats : rows + (1 - i % 2) * floats;
      if (taps[i].only() < 0 && i % 2) {  // this point and its opposite, which is the next
        const float* odd = weights + (step.stride_x == 1 ? floats : 2 * floats);
        const float p = static_cast<float>(kPoints[i]), square = step.stride_x == 1 ? p * p : 0;
        for (int k = 0; k < floats; k += kLanes) {
          const V even = load(weights + k) + square * load(weights + 2 * floats + k), other = load(odd + k);
          store(rows + k, even + p * other), store(rows + floats + k, even - p * other);
        }
      }
      for (int j = 0; j < side; ++j, inputs += block.point_stride, sums += block.product_stride) {
        const int only = taps[j].only();
        job.weights = row + greater(only, 0) * kPanel, job.weight_step = 3 * kPanel, job.taps = taps[j];
        multiply_groups(block, job, inputs, sums, only < 0);
      }
    }
    weights += 3 * floats;
  }
}

// One vector of channels of the tile whose corner is at (top, left).
template <class Scheme, bool Inside>
YOLO_SHARED void transform_tile(const View& view, const float* image, int top, int left, float* out, int64_t point_stride) {
  constexpr int kSide = Scheme::kSide;
  const int64_t row_stride = view.row_stride, pixel_stride = view.pixel_stride;
  V half[kSide][kSide], line[kSide], result[kSide];
  _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x) {
    const bool column_inside = Inside || static_cast<unsigned>(left + x) < static_cast<unsigned>(view.width);
    YOLO_UNROLL for (int y = 0; y < kSide; ++y) {
      const bool inside = Inside || (column_inside && static_cast<unsigned>(top + y) < static_cast<unsigned>(view.height));
      line[y] = inside ? load(image + (top + y) * row_stride + (left + x) * pixel_stride) : V{};
    }
    Scheme::transform_input(line, result);
    YOLO_UNROLL for (int y = 0; y < kSide; ++y) half[y][x] = result[y];
  }
  _Pragma("GCC unroll 1") for (int y = 0; y < kSide; ++y) {
    Scheme::transform_input(half[y], result);
    YOLO_UNROLL for (int x = 0; x < kSide; ++x, out += point_stride) store(out, result[x]);
  }
}

template <class Scheme>
void transform_inputs(const Step& step, const Memory& memory, const Block& block, int first) {
  constexpr int kSide = Scheme::kSide, kStep = Scheme::kTile * Scheme::kStride;
  const View& view = step.in;
  const int across = tiles_along(step, step.out.width);
  const float* const image = memory.row(view, 0);
  for (int tile = 0; tile < block.tiles; ++tile) {
    const int top = (first + tile) / across * kStep - step.padding, left = (first + tile) % across * kStep - step.padding;
    const bool inside = top >= 0 && left >= 0 && top + kSide <= view.height && left + kSide <= view.width;
    const int group = tile / block.rows, line_stride = block.rows_of(group) * kLine;
    float* chunk = memory.scratch + int64_t{group} * block.rows * block.chunk + tile % block.rows * kLine;
    for (int channel = 0, within = 0; channel < view.channels; channel += kLanes, within += kLanes) {
      if (within == block.chunk) within = 0, chunk += kSide * kSide * block.point_stride;
      float* const out = chunk + within / kLine * line_stride + within % kLine;
      if (inside) transform_tile<Scheme, true>(view, image + channel, top, left, out, block.point_stride);
      else transform_tile<Scheme, false>(view, image + channel, top, left, out, block.point_stride);
    }
  }
}

template <class Scheme, bool Pooled>
void transform_outputs(const Step& step, const Memory& memory, const Block& block, int first, int panel) {
  constexpr int kSide = Scheme::kSide, kTile = Scheme::kTile, kCells = Pooled ? kTile / 2 : kTile;
  const Epilogue epilogue(step);
  const int across = tiles_along(step, step.out.width), filter = panel * kPanel;
  const int vectors = step.out.channels - filter > kLanes ? 2 : 1;
  const int64_t stride = block.product_stride, pixel_stride = step.out.pixel_stride, other_stride = step.other.pixel_stride;
  for (int tile = 0; tile < block.tiles; ++tile) {
    const int top = (first + tile) / across * kCells, left = (first + tile) % across * kCells;
    const int height = lesser(kCells, step.out.height - top), width = lesser(kCells, step.out.width - left);
    const auto corner = [&](const View& view, int y) { return memory.arena + view.offset + (top + y) * view.row_stride + left * view.pixel_stride + filter; };
    for (int v = 0; v < vectors; ++v) {
      const float* sums = memory.scratch + block.products + tile * kPanel + v * kLanes;
      const V bias = load(memory.weights + step.bias + filter + v * kLanes);
      V half[kTile][kSide], line[kSide], result[kTile];
      _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x) {
        YOLO_UNROLL for (int y = 0; y < kSide; ++y) line[y] = load(sums + (y * kSide + x) * stride);
        Scheme::transform_output(line, result);
        YOLO_UNROLL for (int y = 0; y < kTile; ++y) half[y][x] = result[y];
      }
      for (int y = 0; y < height; ++y) {
        Scheme::transform_output(half[y << Pooled], result);
        if constexpr (Pooled) {
          Scheme::transform_output(half[2 * y + 1], line);
          YOLO_UNROLL for (int x = 0; x < kCells; ++x) {
            result[x] = greater(greater(result[2 * x], result[2 * x + 1]), greater(line[2 * x], line[2 * x + 1]));
          }
        }
        float* const out = corner(step.out, y) + v * kLanes;
        const float* const residual = step.other.channels && epilogue.fused ? corner(step.other, y) + v * kLanes : nullptr;
        YOLO_UNROLL for (int x = 0; x < kCells; ++x) {
          if (x >= width) break;
          const V value = leaky(result[x] + bias, epilogue.slope);
          store(out + x * pixel_stride, residual ? value + load(residual + x * other_stride) : value);
        }
      }
    }
    for (int y = 0; y < height && !epilogue.fused; ++y) {
      activate(step, corner(step.out, y), step.other.channels ? corner(step.other, y) : nullptr, width, vectors * kLanes);
    }
  }
}

template <class Scheme>
void run(const Step& step, Memory& memory, Split split, int task) {
  const int64_t tiles = int64_t{tiles_along(step, step.out.height)} * tiles_along(step, step.out.width);
  const int index = task / split.panels, panel = task % split.panels, first = part_start(tiles, split.blocks, index);
  const Block block(step, part_start(tiles, split.blocks, index + 1) - first);
  if (memory.cached_block != index) transform_inputs<Scheme>(step, memory, block, first);
  memory.cached_block = index;
  const float* weights = memory.weights + step.weights + panel * packed_depth(step) * kPanel;
  (step.chunk ? multiply_mixed : multiply_stored)(step, block, weights, memory.scratch);
  if constexpr (Scheme::kTile % 2 == 0) {
    if (step.pooled) return transform_outputs<Scheme, true>(step, memory, block, first, panel);
  }
  transform_outputs<Scheme, false>(step, memory, block, first, panel);
}

}  // namespace

void winograd_task(const Step& step, Memory& memory, Split split, int task) {
  if (step.stride_x == 2) return (step.tile == 4 ? run<ToomCook<4, 2>> : run<ToomCook<5, 2>>)(step, memory, split, task);
  (step.tile == 4 ? run<ToomCook<4, 1>> : step.tile == 5 ? run<ToomCook<5, 1>> : run<ToomCook<6, 1>>)(step, memory, split, task);
}

int64_t winograd_scratch(const Step& step) { return Block(step, step.block).end; }

}  // namespace yolo::net::YOLO_ISA
