// A network as the native runtime runs it: a list of steps over channels-last tensors, planned in Python.
// The .cpp files here but bindings.cpp and team.cpp are compiled once per instruction set, with fused multiply-add.
#pragma once

#include <cstdint>

namespace yolo::net {

// Where a tensor lies. Offsets and strides count floats.
struct View {
  int64_t offset, row_stride, pixel_stride;
  int height, width, channels;  // no channels: no tensor
  int ring;  // 0: in the arena. Otherwise in each thread's scratch memory, which holds only this many rows at a time
};

// Both are in the order of their twins in yolo_engine/runtimes/native/steps.py.
enum class Kind { gemm, stem, winograd, depthwise, dense, maxpool, mean, add, multiply, copy, pad, gather, softmax };
enum class Activation { leaky, logistic, swish, mish, hard_mish, relu6, hardtan, tanh, loggy, elu, selu, gelu };

struct Step {
  View in, other, out;  // a convolution adds `other` after its activation
  Kind kind;
  int size, stride_y, stride_x, padding, dilation;  // of a window; the padding is that at the top and left
  float slope;                                      // of `leaky` below 0, from 0 (ReLU) to 1 (linear)
  float alpha, beta;  // add: alpha in + beta other. copy: alpha in + beta. pad, softmax: alpha scales the input
  Activation activation;
  int repeat;       // copy: each cell fills a square with this side
  int lanes;        // convolutions: the floats in a vector, fewer than the processor's where channels are few
  int vectors;      // convolutions: the vectors of filters in a panel, which the kernel computes together
  int block;        // gemm, winograd: the most pixels or tiles that meet one panel before the next
  int least_block;  // smaller blocks than this are not made for the sake of more threads
  int tile;         // winograd: the side of a tile of outputs
  int chunk;        // winograd: the input channels whose weights are transformed at a time; 0 if stored transformed
  bool pooled;      // stem, winograd: a 2 x 2 max-pool follows
  bool int8;        // pad writes, and gemm reads, four unsigned bytes in the place of each float
  int64_t weights, scale, bias;  // offsets in the program's weights
};

// What one thread works with.
struct Memory {
  const float* weights;
  float *arena, *scratch;
  int cached_block;  // the block of Winograd tiles whose transform is in `scratch`, or -1

  float* row(const View& view, int y) const {
    return view.ring ? scratch + view.offset + y % view.ring * view.row_stride
                     : arena + view.offset + y * view.row_stride;
  }
};

// A step on its own is cut into blocks x panels tasks.
struct Split {
  int blocks, panels;
};

struct StepKernels {
  int lanes, registers;
  bool (*has_int8)();
  void (*run_rows)(const Step&, const Memory&, int begin, int end);  // of the output; every kind but winograd and dense
  void (*run_task)(const Step&, Memory&, Split, int task);           // gemm, winograd and dense
  int64_t (*scratch_floats)(const Step&);
  void (*pack)(const Step&, const float* kernel, const float* gain, float* packed, int panel);
  double (*spin)(int64_t rounds);  // multiplies and adds at the processor's peak, and returns the operations done
};

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return divide_up(count, size) * size; }

// Where the index-th of `parts` nearly equal parts of `count` things begins.
constexpr int part_start(int64_t count, int64_t parts, int64_t index) {
  return static_cast<int>(count * index / parts);
}

constexpr int panel_width(const Step& step) { return step.lanes * step.vectors; }
constexpr int panel_count(const Step& step) { return divide_up(step.out.channels, panel_width(step)); }

// Winograd's points along one axis, which are also the inputs that a tile reads.
constexpr int tile_points(int tile, int stride) { return (tile - 1) * stride + 3; }

// Vectors of weights for each vector of filters.
constexpr int64_t packed_depth(const Step& step) {
  const int side = step.kind == Kind::winograd && !step.chunk ? tile_points(step.tile, step.stride_x) : step.size;
  return int64_t{side} * side * (step.kind == Kind::depthwise ? 1 : step.in.channels);
}

// Winograd's tiles along an axis that has this many outputs.
constexpr int tiles_along(const Step& step, int outputs) { return divide_up(outputs << step.pooled, step.tile); }

#ifdef YOLO_ISA
namespace YOLO_ISA {
extern const StepKernels table;
void gemm_rows(const Step&, const Memory&, int begin, int end);
void gemm_task(const Step&, const Memory&, Split, int task);
void stem_rows(const Step&, const Memory&, int begin, int end);
void winograd_task(const Step&, Memory&, Split, int task);
int64_t winograd_scratch(const Step&);
void depthwise_rows(const Step&, const Memory&, int begin, int end);
void dense_task(const Step&, const Memory&, Split, int task);
void elementwise_rows(const Step&, const Memory&, int begin, int end);
void pack(const Step&, const float* kernel, const float* gain, float* packed, int panel);

void activate(const Step&, float* values, int64_t count);
void activate_row(const Step&, float* row, int channels);  // of the output, with this many values in each pixel
}  // namespace YOLO_ISA
#endif

}  // namespace yolo::net
