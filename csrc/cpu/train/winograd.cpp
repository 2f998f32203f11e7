// 3 x 3 convolutions by Winograd's F(4, 3) (Lavin and Gray, 2016), which needs a quarter of the multiplications.
//
// For each tile of 4 x 4 outputs, y = A'[(G w G') * (B' x B)]A. The backward pass runs the transposes of these maps,
// so both gradients come from products at the same 36 points.
#include "gemm.h"

namespace yolo::train::YOLO_ISA {
namespace {

constexpr int kPoints = 36;
constexpr int64_t kBatchBytes = 4 << 20;  // of transformed tiles at a time, so that they stay in the cache
constexpr int64_t kLeastTiles = 192;  // in a batch: with fewer, reading the weights again costs more than that saves

constexpr float kInput[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
constexpr float kWeights[6][3] = {{1 / 4.f, 0, 0},
                                  {-1 / 6.f, -1 / 6.f, -1 / 6.f},
                                  {-1 / 6.f, 1 / 6.f, -1 / 6.f},
                                  {1 / 24.f, 1 / 12.f, 1 / 6.f},
                                  {1 / 24.f, -1 / 12.f, 1 / 6.f},
                                  {0, 0, 1}};
constexpr float kOutput[4][6] = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

// write(i, j, value) for each entry of M v M', where v is read(i, j) and M is `matrix` or its transpose.
// It is unrolled whole, so that the zeros and ones of the matrix cost nothing.
template <bool Transposed, int Rows, int Columns, class Read, class Write>
YOLO_SHARED void transform(const float (&matrix)[Rows][Columns], Read read, Write write) {
  constexpr int kIn = Transposed ? Rows : Columns, kOut = Transposed ? Columns : Rows;
  const auto apply = [&](int row, const Floats* values) __attribute__((always_inline)) {
    Floats sum = -Floats{};  // adding to minus zero changes no value, so the compiler leaves it out
#pragma GCC unroll 6
    for (int k = 0; k < kIn; ++k) {
      const float factor = Transposed ? matrix[k][row] : matrix[row][k];
      if (factor != 0) sum += factor * values[k];
    }
    return sum;
  };
  Floats half[kOut][kIn];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) {
    Floats column[kIn];
#pragma GCC unroll 6
    for (int i = 0; i < kIn; ++i) column[i] = read(i, j);
#pragma GCC unroll 6
    for (int i = 0; i < kOut; ++i) half[i][j] = apply(i, column);
  }
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < kOut; ++j) write(i, j, apply(j, half[i]));
  }
}

// A matrix for each point. The strides are odd numbers of cache lines, which keeps rows out of each other's cache sets.
struct Points {
  const int64_t row, plane;
  const Buffer<float> values;

  Points(int64_t rows, int64_t columns) : row(columns | 16), plane(rows * row | 16), values(kPoints * plane) {}
  float* at(int64_t point, int64_t index = 0) const { return &values[point * plane + index * row]; }
};

// The tiles of all images, in rows, and how many of those rows make a batch.
struct Tiling {
  const int across, down;
  const int64_t rows, batch;

  explicit Tiling(const Convolution& job)
      : across(ceil_div(job.x.width, 4)),
        down(ceil_div(job.x.height, 4)),
        rows(int64_t{job.x.images} * down),
        batch(batch_for(job)) {}

  int64_t batch_for(const Convolution& job) const {
    const int64_t tiles =
        greater<int64_t>(kBatchBytes / (kPoints * 4 * int64_t{job.x.channels + job.y.channels}), kLeastTiles);
    const int64_t batches = greater<int64_t>(rows * across / tiles, 1);
    return (rows + batches - 1) / batches;
  }

  // For each tile of a row and each vector of channels, visit(has, pixel, point). pixel(i, j) is its window's entry in
  // `tensor`, if has(i, j), and point(i, j) is its entry in `points`, whose batch starts at the row `first`.
  template <int Window, class Visit>
  YOLO_SHARED void for_tiles(const Tensor tensor, const Points& points, int64_t first, int64_t row, Visit visit) const {
    const int top = row % down * 4 - (Window - 4) / 2;
    const int64_t line = tensor.width * tensor.stride, plane = points.plane;
    const int64_t ahead = 4 * greater(128 / tensor.channels, 1) * tensor.stride;
    for (int tile = 0; tile < across; ++tile) {
      const int left = tile * 4 - (Window - 4) / 2;
      const bool inside = top >= 0 && left >= 0 && top + Window <= tensor.height && left + Window <= tensor.width;
      for (int c = 0; c < tensor.channels; c += kWidth) {
        float *const origin = tensor.at(row / down, 0, 0) + c, *const own =
                                                                   points.at(0, (row - first) * across + tile) + c;
        const auto address = [&](int i, int j) {
          float* const place = origin + ((top + i) * line + (left + j) * tensor.stride);
          if (j >= Window - 4) prefetch(place, ahead);
          return place;
        };
        const auto point = [&](int i, int j) { return own + (i * 6 + j) * plane; };
        const auto has = [&](int i, int j) {
          return unsigned(top + i) < unsigned(tensor.height) && unsigned(left + j) < unsigned(tensor.width);
        };
        if (inside)
          visit([](int, int) { return true; }, address, point);
        else
          visit(has, address, point);
      }
    }
  }

  // From pixels to points.
  template <int Window, bool Transposed, class Matrix>
  void spread(const Matrix& matrix, const Tensor& tensor, const Points& points, int64_t first, int64_t row) const {
    for_tiles<Window>(tensor, points, first, row, [&](auto has, auto pixel, auto point) {
      transform<Transposed>(
          matrix, [&](int i, int j) { return has(i, j) ? load(pixel(i, j)) : Floats{}; },
          [&](int i, int j, Floats value) { store(point(i, j), value); });
    });
  }

  // From points to pixels. Windows of 6 overlap, so they are added to what is there.
  template <int Window, bool Transposed, class Matrix>
  void collect(const Matrix& matrix, const Tensor& tensor, const Points& points, int64_t first, int64_t row) const {
    for_tiles<Window>(tensor, points, first, row, [&](auto has, auto pixel, auto point) {
      transform<Transposed>(
          matrix, [&](int i, int j) { return load(point(i, j)); },
          [&](int i, int j, Floats value) {
            if (has(i, j)) store(pixel(i, j), Window == 6 ? load(pixel(i, j)) + value : value);
          });
    });
  }
};

// `taps` has 9 vectors, `step` apart. Their transform goes to one row and column of each point's matrix.
YOLO_SHARED void spread_weights(const float* taps, int64_t step, const Points& points, int64_t row, int64_t column) {
  float* const first = points.at(0, row) + column;
  const int64_t plane = points.plane;
  transform<false>(
      kWeights, [&](int i, int j) { return load(taps + (i * 3 + j) * step); },
      [&](int i, int j, Floats value) { store(first + (i * 6 + j) * plane, value); });
}

[[gnu::flatten]] void spread_input(const Tiling& tiling, const Tensor& x, const Points& points, int64_t first,
                                   int64_t row) {
  tiling.spread<6, false>(kInput, x, points, first, row);
}
[[gnu::flatten]] void spread_gradient(const Tiling& tiling, const Tensor& dy, const Points& points, int64_t first,
                                      int64_t row) {
  tiling.spread<4, true>(kOutput, dy, points, first, row);
}
[[gnu::flatten]] void collect_output(const Tiling& tiling, const Tensor& y, const Points& points, int64_t first,
                                     int64_t row) {
  tiling.collect<4, false>(kOutput, y, points, first, row);
}
[[gnu::flatten]] void collect_gradient(const Tiling& tiling, const Tensor& dx, const Points& points, int64_t first,
                                       int64_t row) {
  tiling.collect<6, true>(kInput, dx, points, first, row);
}

void forward(const Convolution& job, int threads) {
  const int64_t channels = job.x.channels, filters = job.y.channels;
  const Tiling tiling(job);
  const Points weights(channels, filters), inputs(tiling.batch * tiling.across, channels),
      outputs(tiling.batch * tiling.across, filters);
  parallel_for(channels / kWidth, threads, [&](int64_t block) {
    float turned[kWidth][9][kWidth];  // [channel, tap, filter]
    for (int64_t f = 0; f < filters; f += kWidth) {
      for (int lane = 0; lane < kWidth; ++lane) {
        for (int tap = 0; tap < 9; ++tap) {
          const float* const own = job.weights + ((f + lane) * 9 + tap) * channels + block * kWidth;
          for (int c = 0; c < kWidth; ++c) turned[c][tap][lane] = own[c];
        }
      }
      for (int c = 0; c < kWidth; ++c) spread_weights(&turned[c][0][0], kWidth, weights, block * kWidth + c, f);
    }
  });
  for (int64_t first = 0; first < tiling.rows; first += tiling.batch) {
    const int64_t rows = lesser(tiling.batch, tiling.rows - first);
    parallel_for(rows, threads, [&](int64_t row) { spread_input(tiling, job.x, inputs, first, first + row); });
    parallel_for(kPoints, threads, [&](int64_t p) {
      multiply({rows * tiling.across, filters, channels, inputs.at(p), inputs.row, 1, weights.at(p), weights.row,
                outputs.at(p), outputs.row, false});
    });
    parallel_for(rows, threads, [&](int64_t row) { collect_output(tiling, job.y, outputs, first, first + row); });
  }
}

void backward(const Convolution& job, int threads) {
  const int64_t channels = job.x.channels, filters = job.y.channels;
  const Tiling tiling(job);
  const Points weights(job.dx.data ? filters : 0, channels), d_weights(job.d_weights ? filters : 0, channels);
  const Points inputs(tiling.batch * tiling.across, channels), outputs(tiling.batch * tiling.across, filters);
  parallel_for(job.dx.data ? filters : 0, threads, [&](int64_t f) {
    for (int64_t c = 0; c < channels; c += kWidth)
      spread_weights(job.weights + f * 9 * channels + c, channels, weights, f, c);
  });
  for (int64_t first = 0; first < tiling.rows; first += tiling.batch) {
    const int64_t rows = lesser(tiling.batch, tiling.rows - first), tiles = rows * tiling.across;
    parallel_for(rows, threads, [&](int64_t offset) {
      const int64_t row = first + offset;
      spread_gradient(tiling, job.y, outputs, first, row);
      if (job.d_weights) spread_input(tiling, job.x, inputs, first, row);
      if (!job.dx.data) return;
      // Clear the lines that this row of tiles is the first to reach.
      const int top = row % tiling.down * 4, begin = top ? top + 1 : 0, end = lesser(top + 5, job.dx.height);
      if (begin < end)
        memset(job.dx.at(row / tiling.down, begin, 0), 0, (end - begin) * job.dx.width * channels * sizeof(float));
    });
    parallel_for(kPoints, threads, [&](int64_t p) {
      if (job.d_weights)
        multiply({filters, channels, tiles, outputs.at(p), 1, outputs.row, inputs.at(p), inputs.row, d_weights.at(p),
                  d_weights.row, first > 0});
      if (job.dx.data)
        multiply({tiles, channels, filters, outputs.at(p), outputs.row, 1, weights.at(p), weights.row, inputs.at(p),
                  inputs.row, false});
    });
    for (int parity = 0; job.dx.data && parity < 2; ++parity) {  // neighbouring rows of tiles add to the same pixels
      parallel_for((rows + 1 - parity) / 2, threads,
                   [&](int64_t pair) { collect_gradient(tiling, job.dx, inputs, first, first + 2 * pair + parity); });
    }
  }
  parallel_for(job.d_weights ? filters : 0, threads, [&](int64_t f) {
    for (int64_t c = 0; c < channels; c += kWidth) {
      transform<true>(
          kWeights, [&](int i, int j) { return load(d_weights.at(i * 6 + j, f) + c); },
          [&](int i, int j, Floats value) { store(job.d_weights + (f * 9 + i * 3 + j) * channels + c, value); });
    }
  });
}

}  // namespace

const Passes<Convolution> winograd{forward, backward};

}  // namespace yolo::train::YOLO_ISA
