// The CPU kernels. Every .cpp file here but bindings.cpp is compiled once per instruction set, into the
// namespace that YOLO_ISA names. Arguments are already checked, and arrays without strides are contiguous.
#pragma once

#include <vector>

#include "../common/decode.h"
#include "net/step.h"

namespace yolo {

template <class T>
struct IouJob {
  const Box<T>*a, *b;  // [batches, rows], [batches, columns]
  T* out;              // [batches, rows, columns]
  int64_t batches, rows, columns;
};

template <class T>
struct NmsJob {
  const Box<T>* boxes;
  const T* scores;
  const int64_t* class_ids;  // null: all of one class
  uint32_t count;
  Suppression<T> rule;
  uint32_t limit;  // the most boxes to keep
};

struct PostprocessJob {
  std::vector<Head> heads;
  std::vector<HeadInput<float>> inputs;
  std::vector<Frame> frames;  // one per image
  Readout readout;
  Suppression<float> rule;
  bool agnostic, clip;
  uint32_t limit;
};

struct Detection {
  Box<float> box;
  float score;
  int32_t class_id;
};

struct Image {
  const uint8_t* data;  // [height, width, channels]
  Size size;
  int32_t channels;
};

struct Canvas {
  float* data;  // [channels, height, width]
  Size size;
  int64_t channel_stride, row_stride, column_stride;
};

struct Augmentation {
  Box<float> window;
  bool flip;
  float hue, saturation, exposure;
  const float* fill;  // one value per channel; null repeats the edge
};

struct Kernels {
  const char* name;
  const net::StepKernels* steps;
  void (*box_iou32)(const IouJob<float>&, int threads);
  void (*box_iou64)(const IouJob<double>&, int threads);
  std::vector<uint32_t> (*nms32)(const NmsJob<float>&, int threads);
  std::vector<uint32_t> (*nms64)(const NmsJob<double>&, int threads);
  std::vector<std::vector<Detection>> (*postprocess)(const PostprocessJob&, int threads);
  void (*preprocess)(const std::vector<Image>&, const std::vector<Canvas>&, bool letterbox, int threads);
  void (*fit_rows)(const Image&, const Canvas&, bool letterbox, int begin, int end);  // some of the rows of `preprocess`
  void (*augment)(const Image&, const Augmentation&, const Canvas&);
};

#ifdef YOLO_ISA
namespace YOLO_ISA {
template <class T>
void box_iou(const IouJob<T>& job, int threads);
template <class T>
std::vector<uint32_t> nms(const NmsJob<T>& job, int threads);
std::vector<std::vector<Detection>> postprocess(const PostprocessJob& job, int threads);
void preprocess(const std::vector<Image>& images, const std::vector<Canvas>& canvases, bool letterbox, int threads);
void fit_rows(const Image& image, const Canvas& canvas, bool letterbox, int begin, int end);
void augment(const Image& image, const Augmentation& change, const Canvas& canvas);
}  // namespace YOLO_ISA
#endif

}  // namespace yolo
