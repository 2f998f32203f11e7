// What decoding hands to suppression.
#pragma once

#include "suppress.cuh"

namespace yolo::gpu {

// A box and a class. Boxes are numbered by head, slot, row and column, so `index` is the order of equal scores.
struct alignas(8) Candidate {
  uint32_t rank;   // rank_key(score)
  uint32_t index;  // box << class_bits | class

  // Only for positive scores, as all that pass a threshold are.
  __device__ float score() const { return bit_cast<float>(rank ^ 0x7fffffffu); }
};

struct ImageState {
  Counters counters;
  Size size;
  Thresholds thresholds;
};

// Every image has room for all of its boxes and classes to pass, of which only what is used is ever touched.
struct Candidates {
  ImageState* images;
  AlignedBox<float>* boxes;  // [images, boxes_per_image], in fractions of the image; written only for candidates
  Lists<Candidate> lists;
  int64_t boxes_per_image;
  int class_bits;
  Size input_size;
  bool letterbox;

  __device__ Frame frame(int64_t image) const { return Frame(images[image].size, input_size, letterbox); }
};

inline HeadInput<char> grid_of(const Head& head, const Tensor& input) {
  return head_input<char>(head, nullptr, input.shape[2], input.shape[3], input.strides);
}

inline int64_t boxes_of(const Head& head, const Tensor& input) {
  const HeadInput<char> grid = grid_of(head, input);
  return int64_t{head.slots} * grid.rows * grid.columns;
}

// Appends each image's candidates to its list, in any order.
void decode(const PostprocessJob& job, const Candidates& found, Stream stream);

}  // namespace yolo::gpu
