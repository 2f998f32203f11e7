// Batched pairwise IoU.
#include <algorithm>

#include "box_block.h"
#include "kernels.h"
#include "parallel.h"

namespace yolo::YOLO_ISA {
namespace {

// A tile's columns stay in cache while its rows pass over them.
constexpr int kTileRows = 128, kTileColumns = 4096;

template <class T>
void fill_tile(const Box<T>* a, int rows, const Box<T>* b, int columns, T* out, int64_t row_stride) {
  constexpr int lanes = kLanes<T>;
  const int whole = columns / lanes, rest = columns % lanes, count = ceil_div(columns, lanes);
  const Buffer<BoxBlock<T>> block_buffer(count);
  const Buffer<Vector<T>> area_buffer(count);
  BoxBlock<T>* const blocks = block_buffer.data();
  Vector<T>* const areas = area_buffer.data();
  blocks[count - 1] = {};
  for (int column = 0; column < columns; ++column) blocks[column / lanes].set(column % lanes, b[column]);
  for (int block = 0; block < count; ++block) areas[block] = area(blocks[block].all());

  for (int row = 0; row < rows; ++row, out += row_stride) {
    const Box<Vector<T>> box = splat_box(a[row]);
    const Vector<T> box_area = area(box);
    for (int block = 0; block < whole; ++block) {
      store(out + block * lanes, iou(box, box_area, blocks[block].all(), areas[block]));
    }
    if (rest == 0) continue;
    const Vector<T> last = iou(box, box_area, blocks[whole].all(), areas[whole]);
    // A whole vector may spill into this tile's later rows, which are yet to be written.
    if (row_stride == columns && (rows - row) * columns >= count * lanes) store(out + whole * lanes, last);
    else memcpy(out + whole * lanes, &last, rest * sizeof(T));
  }
}

}  // namespace

template <class T>
void box_iou(const IouJob<T>& job, int threads) {
  const int64_t down = ceil_div(job.rows, kTileRows), across = ceil_div(job.columns, kTileColumns);
  parallel_for(job.batches * down * across, threads, [&](int64_t tile) {
    const int64_t batch = tile / (down * across), row = tile / across % down * kTileRows;
    const int64_t column = tile % across * kTileColumns, first = batch * job.rows + row;
    fill_tile(job.a + first, static_cast<int>(std::min<int64_t>(kTileRows, job.rows - row)),
              job.b + batch * job.columns + column,
              static_cast<int>(std::min<int64_t>(kTileColumns, job.columns - column)),
              job.out + first * job.columns + column, job.columns);
  });
}

template void box_iou(const IouJob<float>&, int);
template void box_iou(const IouJob<double>&, int);

}  // namespace yolo::YOLO_ISA
