// The CUDA kernels as the host sees them. Arguments are already checked, and pointers are to the current device's memory.
// Each function queues its work on `stream` and throws std::runtime_error if CUDA refuses.
#pragma once

#include <functional>
#include <vector>

#include "../common/decode.h"

namespace yolo::gpu {

using Stream = void*;

// Lends that many bytes of device memory, aligned to 16, to the work that is queued next.
using Allocate = std::function<void*(size_t)>;

// Mirrors DTYPES in yolo_engine/ops/cuda.py.
enum class Dtype : int32_t { kFloat32, kFloat16, kBFloat16, kFloat64, kInt64 };

struct Tensor {
  void* data;
  Dtype dtype;
  int64_t shape[4], strides[4];  // strides in elements
};

// One small record for each image. From the host they travel as kernel arguments, which costs no copy and no wait.
// On the device they can change between the replays of a graph.
template <class Record>
struct Records {
  const void* data;
  bool on_device;
};

// Mirrors IMAGE in yolo_engine/ops/cuda.py.
struct Image {
  const uint8_t* data;
  int64_t row_stride, column_stride, channel_stride;
  Size size;
};

struct NmsJob {
  Tensor boxes, scores;  // [count, 4], [count]
  Tensor class_ids;      // [count]; with no data, all are of one class
  double threshold, beta;
  uint32_t limit;
  int64_t* kept;  // room for `count`
};

// Each image's best `rows` detections, and how many it has, which may be more. Other rows are left as they were.
struct Detections {
  void* boxes;  // float [images, rows, 4], aligned to 16
  float* scores;
  int64_t *class_ids, *counts;
  int64_t rows;
};

// Mirrors THRESHOLDS in yolo_engine/ops/cuda.py.
struct Thresholds {
  float conf, iou;
};

struct PostprocessJob {
  std::vector<Head> heads;
  std::vector<Tensor> inputs;  // [images, channels, rows, columns], all float32, all float16 or all bfloat16
  Size input_size;
  Records<Size> image_sizes;
  Thresholds thresholds;
  const Thresholds* thresholds_on_device;  // if given, they count instead, and can change between replays of a graph
  float beta;
  bool best_class, best_in_cell, letterbox, agnostic, clip;
  uint32_t limit;
  Detections found;
};

// Throws unless the driver and the current device can run these kernels.
void probe();

// [batches, rows, 4] and [batches, columns, 4] give a contiguous [batches, rows, columns], double if either is.
void box_iou(const Tensor& a, const Tensor& b, void* out, Stream stream);

// Returns how many boxes were kept, and so is the only one that waits for the stream.
uint32_t nms(const NmsJob& job, const Allocate& allocate, Stream stream);

void postprocess(const PostprocessJob& job, const Allocate& allocate, Stream stream);

// `out` is float [images, channels, height, width].
void preprocess(Records<Image> images, const Tensor& out, bool letterbox, Stream stream);

}  // namespace yolo::gpu
