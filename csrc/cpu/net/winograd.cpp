// 3 x 3 convolutions at stride 1 or 2 by Winograd's method. A block of tiles is transformed, and then for each panel
// of filters multiplied at every point and transformed back. Transformed weights are several times larger, so those
// of large layers are made on the way, in registers and the L1 cache.
#include <array>

#include "toom_cook.h"

namespace yolo::net::YOLO_ISA {
namespace {

using V = Floats<>;
constexpr int kPanel = 2 * kLanes, kMostRows = kRegisters == 32 ? 10 : 6;

// A block of tiles in a thread's scratch memory, laid out in the order in which the products read it.
//   inputs    [chunk of channels][point][group of tiles][line of channels][tile][kLine]
//   products  [point][tile][kPanel]
struct Block {
  int tiles, groups, rows;  // a group has `rows` tiles, and the last the rest
  int chunk, side;
  int64_t point_stride, product_stride;  // an odd number of cache lines, which spreads the points over the cache's sets
  int64_t products, mixed, end;          // offsets; the inputs come first

  Block(const Step& step, int count) : tiles(count), side(tile_points(step.tile, step.stride_x)) {
    rows = divide_up(tiles, divide_up(tiles, kMostRows)), groups = divide_up(tiles, rows);
    chunk = step.chunk ? step.chunk : round_up(step.in.channels, kLine);
    point_stride = int64_t{tiles} * chunk | kLine;
    product_stride = round_up(tiles * kPanel, kLine) | kLine;
    products = divide_up(step.in.channels, chunk) * side * side * point_stride;
    mixed = products + side * side * product_stride;
    end = mixed + 4 * step.chunk * kPanel;
  }

  int rows_of(int group) const { return lesser(rows, tiles - group * rows); }
};

struct Product {
  const float *inputs, *weights;
  int depth;
  float* sums;
  bool adding;  // to the sums of earlier chunks
  Mixture mixture;
  int64_t spacing;  // of the three panels that a mixing kernel reads
  float* mixed;     // where it leaves its own, for other groups and points
  Prefetcher upcoming;
};

// The micro-kernel: Rows tiles by one panel at one point.
template <int Rows, bool Mixing>
void multiply(Product& job) {
  V sums[Rows][2];
  YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] = sums[r][1] = V{};
  const float *inputs = job.inputs, *weights = job.weights;
  float* mixed = job.mixed;
  const float second = job.mixture.second, third = job.mixture.third;
  const int64_t spacing = job.spacing;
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
        if constexpr (Mixing)
          store(mixed + v * kLanes, w[v] = w[v] + second * load(tap + spacing) + third * load(tap + 2 * spacing));
      }
      YOLO_UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] += inputs[r * kLine] * w[0],
          sums[r][1] += inputs[r * kLine] * w[1];
      weights += kPanel;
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
    if (mixing) job.weights = job.mixed, mixing = false;
  }
}

// The weights are [point][channel][kPanel].
void multiply_stored(const Step& step, const Block& block, const float* weights, float* scratch) {
  const int channels = step.in.channels;
  const int64_t floats = int64_t{channels} * kPanel;
  for (int point = 0; point < block.side * block.side; ++point, weights += floats) {
    const Prefetcher upcoming(weights + round_up(2048, floats), floats, channels * block.groups);
    Product job{nullptr, weights, channels, nullptr, false, {}, 0, nullptr, upcoming};
    multiply_groups(block, job, scratch + point * block.point_stride,
                    scratch + block.products + point * block.product_stride, false);
  }
}

// The weights are [chunk][3][3][channel][kPanel]. In each row of points, the three stored columns are mixed from the
// stored rows, and then the other columns from those three.
void multiply_mixed(const Step& step, const Block& block, const float* weights, float* scratch) {
  const int side = block.side, last = finite_points(step.tile, step.stride_x);
  const int stored[] = {0, step.stride_x == 1 ? 1 : last + 1, last};
  Mixture mixtures[kMostPoints];
  for (int i = 0; i < side; ++i) mixtures[i] = mixture_at(step.tile, step.stride_x, i);
  const float* inputs = scratch;
  for (int first = 0; first < step.in.channels; first += step.chunk, inputs += side * side * block.point_stride) {
    const int depth = lesser(step.chunk, step.in.channels - first), floats = depth * kPanel;
    const Prefetcher upcoming(weights + 9 * floats, 9 * floats, side * side * depth * block.groups);
    Product job{nullptr, nullptr, depth, nullptr, first > 0, {}, 0, nullptr, upcoming};
    float* const mixed = scratch + block.mixed;
    const auto multiply_at = [&](int point, const float* three, int64_t spacing, Mixture mixture, float* out) {
      job.weights = three + greater(mixture.only, 0) * spacing, job.spacing = spacing, job.mixture = mixture,
      job.mixed = out;
      float* const sums = scratch + block.products + point * block.product_stride;
      multiply_groups(block, job, inputs + point * block.point_stride, sums, mixture.only < 0);
    };
    for (int i = 0; i < side; ++i) {
      for (int x = 0; x < 3; ++x)
        multiply_at(i * side + stored[x], weights + x * floats, 3 * floats, mixtures[i], mixed + x * floats);
      const float* row = mixtures[i].only < 0 ? mixed : weights + mixtures[i].only * 3 * floats;
      for (int j = 1; j < side; ++j) {
        if (j != stored[1] && j != stored[2]) multiply_at(i * side + j, row, floats, mixtures[j], mixed + 3 * floats);
      }
    }
    weights += 9 * floats;
  }
}

// One vector of channels of one tile.
struct Piece {
  int top, left;
  int64_t from, to;  // its corner in the image, which may lie outside it, and its place at the first point
};

// Both ends are scattered over more lines than the processor's own prefetchers follow, so each piece fetches the next.
template <class Scheme, bool Inside>
YOLO_SHARED void transform_piece(const View& view, const float* image, float* out, int64_t point_stride, Piece piece,
                                 Piece next) {
  constexpr int kSide = Scheme::kSide;
  const int64_t row_stride = view.row_stride, pixel_stride = view.pixel_stride;
  V half[kSide][kSide], line[kSide], result[kSide];
  _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x, piece.from += pixel_stride, next.from += pixel_stride) {
    const bool column_inside = Inside || static_cast<unsigned>(piece.left + x) < static_cast<unsigned>(view.width);
    YOLO_UNROLL for (int y = 0; y < kSide; ++y) {
      const bool inside =
          Inside || (column_inside && static_cast<unsigned>(piece.top + y) < static_cast<unsigned>(view.height));
      line[y] = inside ? load(image + (piece.from + y * row_stride)) : V{};
      prefetch(image, next.from + y * row_stride);
      prefetch(out, next.to), next.to += point_stride;
    }
    Scheme::transform_input(line, result);
    YOLO_UNROLL for (int y = 0; y < kSide; ++y) half[y][x] = result[y];
  }
  out += piece.to;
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
  const auto transform = [&](const Piece& piece, const Piece& next) {
    const bool inside =
        piece.top >= 0 && piece.left >= 0 && piece.top + kSide <= view.height && piece.left + kSide <= view.width;
    if (inside) transform_piece<Scheme, true>(view, image, memory.scratch, block.point_stride, piece, next);
    else transform_piece<Scheme, false>(view, image, memory.scratch, block.point_stride, piece, next);
  };
  Piece waiting{};
  for (int tile = 0; tile < block.tiles; ++tile) {
    const int top = (first + tile) / across * kStep - step.padding,
              left = (first + tile) % across * kStep - step.padding;
    const int group = tile / block.rows, line_stride = block.rows_of(group) * kLine;
    int64_t chunk = int64_t{group} * block.rows * block.chunk + tile % block.rows * kLine;
    for (int channel = 0, within = 0; channel < view.channels; channel += kLanes, within += kLanes) {
      if (within == block.chunk) within = 0, chunk += kSide * kSide * block.point_stride;
      const Piece next{top, left, top * view.row_stride + left * view.pixel_stride + channel,
                       chunk + within / kLine * line_stride + within % kLine};
      if (tile || channel) transform(waiting, next);
      waiting = next;
    }
  }
  transform(waiting, waiting);
}

template <class Scheme, bool Pooled>
void transform_outputs(const Step& step, const Memory& memory, const Block& block, int first, int panel) {
  constexpr int kSide = Scheme::kSide, kTile = Scheme::kTile, kCells = Pooled ? kTile / 2 : kTile;
  const Epilogue epilogue(step);
  const int across = tiles_along(step, step.out.width), filter = panel * kPanel;
  const int vectors = step.out.channels - filter > kLanes ? 2 : 1;
  const int64_t stride = block.product_stride, pixel_stride = step.out.pixel_stride,
                other_stride = step.other.pixel_stride;
  const bool adding = step.other.channels;
  const auto corner = [&](const View& view, int tile) {
    return view.offset + tile / across * kCells * view.row_stride + tile % across * kCells * view.pixel_stride + filter;
  };
  for (int tile = first; tile < first + block.tiles; ++tile) {
    const int height = lesser(kCells, step.out.height - tile / across * kCells),
              width = lesser(kCells, step.out.width - tile % across * kCells);
    const int next = lesser(tile + 1, first + block.tiles - 1);
    const int64_t to = corner(step.out, tile), from = corner(step.other, tile), next_to = corner(step.out, next),
                  next_from = corner(step.other, next);
    for (int lane = 0; lane < vectors * kLanes; lane += kLanes) {
      const float* sums = memory.scratch + block.products + (tile - first) * kPanel + lane;
      const V bias = load(memory.weights + step.bias + filter + lane);
      V half[kTile][kSide], line[kSide], result[kTile], cells[round_up(kCells * kCells, kBatch)];
      _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x) {
        YOLO_UNROLL for (int y = 0; y < kSide; ++y) line[y] = load(sums + (y * kSide + x) * stride);
        if (x < kCells) {
          YOLO_UNROLL for (int i = 0; i < kCells; ++i)
              prefetch(memory.arena, next_to + x * step.out.row_stride + i * pixel_stride + lane);
          if (adding)
            YOLO_UNROLL for (int i = 0; i < kCells; ++i)
                prefetch(memory.arena, next_from + x * step.other.row_stride + i * other_stride + lane);
        }
        Scheme::transform_output(line, result);
        YOLO_UNROLL for (int y = 0; y < kTile; ++y) half[y][x] = result[y];
      }
      const auto write_row = [&](int y, const V* values) YOLO_INLINE {
        float* const out = memory.arena + to + y * step.out.row_stride + lane;
        const float* const residual = memory.arena + from + y * step.other.row_stride + lane;
        YOLO_UNROLL for (int x = 0; x < kCells; ++x) {
          if (x < width)
            store(out + x * pixel_stride, adding ? values[x] + load(residual + x * other_stride) : values[x]);
        }
      };
      for (int y = 0; y < height; ++y) {
        Scheme::transform_output(half[y << Pooled], result);
        if constexpr (Pooled) {
          Scheme::transform_output(half[2 * y + 1], line);
          YOLO_UNROLL for (int x = 0; x < kCells; ++x) {
            result[x] = greater(greater(result[2 * x], result[2 * x + 1]), greater(line[2 * x], line[2 * x + 1]));
          }
        }
        if (epilogue.fused) {
          YOLO_UNROLL for (int x = 0; x < kCells; ++x) result[x] = leaky(result[x] + bias, epilogue.slope);
          write_row(y, result);
        } else {
          YOLO_UNROLL for (int x = 0; x < kCells; ++x) cells[y * kCells + x] = result[x] + bias;
        }
      }
      if (epilogue.fused) continue;
      const int count = round_up(height * kCells, kBatch);
      for (int i = height * kCells; i < count; ++i) cells[i] = V{};
      activate(step, reinterpret_cast<float*>(cells), count * kLanes);
      for (int y = 0; y < height; ++y) write_row(y, cells + y * kCells);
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
  if (step.stride_x == 2)
    return (step.tile == 4 ? run<ToomCook<4, 2>> : run<ToomCook<5, 2>>)(step, memory, split, task);
  (step.tile == 4   ? run<ToomCook<4, 1>>
   : step.tile == 5 ? run<ToomCook<5, 1>>
                    : run<ToomCook<6, 1>>)(step, memory, split, task);
}

int64_t winograd_scratch(const Step& step) { return Block(step, step.block).end; }

}  // namespace yolo::net::YOLO_ISA
