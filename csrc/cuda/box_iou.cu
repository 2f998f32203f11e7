// Batched pairwise IoU. Writing the result is the cost, so a warp writes whole runs of a row, and each thread keeps
// its columns in registers while the rows pass through shared memory.
#include "device.cuh"

namespace yolo::gpu {
namespace {

constexpr int kThreads = 256, kColumnsPerThread = 4;
constexpr int kTileRows = 64, kTileColumns = kColumnsPerThread * kWarp;
static_assert(kTileRows + kTileColumns <= kThreads, "a thread loads at most one box");

template <class T>
struct IouArguments {
  Tensor a, b;
  T* out;
  uint32_t tiles_down, tiles_across;
};

template <class T>
struct IouMemory {
  AlignedBox<T> boxes[kTileColumns + kTileRows];
};

template <class T>
__global__ void __launch_bounds__(kThreads) box_iou_kernel(const __grid_constant__ IouArguments<T> arguments) {
  const uint32_t band = blockIdx.x / arguments.tiles_across;
  const int64_t batch = band / arguments.tiles_down, top = int64_t{band % arguments.tiles_down} * kTileRows;
  const int64_t left = int64_t{blockIdx.x % arguments.tiles_across} * kTileColumns;
  const int64_t height = arguments.a.shape[1], width = arguments.b.shape[1];

  AlignedBox<T>* const boxes = shared<IouMemory<T>>().boxes;
  if (threadIdx.x < kTileColumns + kTileRows) {
    const bool is_column = threadIdx.x < kTileColumns;
    const Tensor& from = is_column ? arguments.b : arguments.a;
    const int64_t index = lesser(is_column ? left + threadIdx.x : top + threadIdx.x - kTileColumns, from.shape[1] - 1);
    boxes[threadIdx.x] = read_box<T>(from, batch * from.strides[0] + index * from.strides[1], from.strides[2]);
  }
  __syncthreads();

  AlignedBox<T> own[kColumnsPerThread];
#pragma unroll
  for (int i = 0; i < kColumnsPerThread; ++i) own[i] = boxes[i * kWarp + lane()];
  const auto rows = static_cast<uint32_t>(lesser<int64_t>(kTileRows, height - top));
  const auto columns = static_cast<uint32_t>(lesser<int64_t>(kTileColumns, width - left));
  for (uint32_t row = threadIdx.x / kWarp; row < rows; row += kThreads / kWarp) {
    const AlignedBox<T> box = boxes[kTileColumns + row];
    T* const out = arguments.out + (batch * height + top + row) * width + left + lane();
#pragma unroll
    for (int i = 0; i < kColumnsPerThread; ++i) {
      const T overlap = touch(box, own[i]) ? iou(box, own[i]) : 0;
      if (i * kWarp + lane() < columns) out[i * kWarp] = overlap;
    }
  }
}

template <class T>
void box_iou_as(const Tensor& a, const Tensor& b, void* out, Stream stream) {
  const int64_t down = ceil_div(a.shape[1], kTileRows), across = ceil_div(b.shape[1], kTileColumns);
  launch("launching box_iou", box_iou_kernel<T>, {a.shape[0] * down * across, kThreads, sizeof(IouMemory<T>)},
         {a, b, static_cast<T*>(out), static_cast<uint32_t>(down), static_cast<uint32_t>(across)}, stream);
}

}  // namespace

void box_iou(const Tensor& a, const Tensor& b, void* out, Stream stream) {
  if (a.dtype == Dtype::kFloat64 || b.dtype == Dtype::kFloat64) box_iou_as<double>(a, b, out, stream);
  else box_iou_as<float>(a, b, out, stream);
}

}  // namespace yolo::gpu
