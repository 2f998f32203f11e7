// From a head's raw input to scores and boxes.
#pragma once

#include "box.h"
#include "exponential.h"
#include "resize.h"

namespace yolo {

constexpr int kMaxSlots = 32;

// Mirrors Tree.table in yolo_engine/ops/trees.py. A group goes by the number of its first node, and -1 is none.
struct TreeNode {
  int32_t parent;
  int32_t first, end;  // of its group
  int32_t earlier;     // the group before its own that has the same parent
  int32_t children;    // the last group of them
};

// A head's class tree, and how it is read. See tree.h.
struct Tree {
  int32_t mapped;  // how many node numbers follow the nodes, as the classes to score; 0 for no map
  int32_t last_roots;
  float hier;             // the threshold of pjreddie's descent; negative for AlexeyAB's rule
  const TreeNode* nodes;  // one for each class
};

// Mirrors Head.packed in yolo_engine/ops/types.py.
struct Head {
  enum Kind : int32_t { kDetection, kRegion, kYolo, kGaussian };
  enum Scoring : int32_t { kRaw, kLogistic, kSoftmax, kTree };

  Kind kind;
  Scoring scoring;  // what the class values pass through
  int32_t classes, slots, side;
  int32_t new_coords, sqrt;
  float scale_x_y;
  float to_centre;  // from the predicted point to the centre, in box sizes
  float anchors[kMaxSlots][2];
  Tree tree;  // only with kTree

  YOLO_SHARED int box_values() const { return kind == kGaussian ? 8 : 4; }
  YOLO_SHARED bool raw_objectness() const { return kind == kDetection || new_coords; }
  // Whether objectness itself must pass the threshold. With raw class values a score can exceed it.
  YOLO_SHARED bool gated() const { return kind == kRegion ? scoring != kRaw : kind != kDetection; }
  // The most candidates that one box can give.
  int candidates() const { return scoring == kTree ? greater(tree.mapped, 1) : classes; }
  // No slot whose raw objectness is at or below this can give a detection.
  YOLO_SHARED float objectness_floor(float conf) const {
    return !gated() ? -INFINITY : raw_objectness() ? conf : logit_floor(conf);
  }

  // Whether this head is sound, and reads an input of this shape without leaving it.
  bool accepts(int64_t channels, int64_t rows, int64_t columns) const {
    if (classes < 1 || classes > 1 << 20 || slots < 1 || slots > kMaxSlots) return false;
    if (kind != kDetection) {
      return channels == slots * (box_values() + 1 + classes) && 0 < rows && rows <= 1 << 15 && 0 < columns &&
             columns <= 1 << 15;
    }
    return 0 < side && side <= 1 << 15 && rows == 1 && columns == 1 &&
           channels == int64_t{side} * side * (classes + 5 * slots);
  }
};

// Which candidates to read out.
struct Readout {
  float conf;
  bool best_class, best_in_cell;
};

// Where an image lay in the network's input. Boxes are suppressed in fractions of the image.
struct Frame {
  Size image, input;
  float zoom_x, zoom_y;

  YOLO_SHARED Frame(Size image_size, Size input_size, bool letterbox) : image(image_size), input(input_size) {
    const Size inner = fitted(image, input, letterbox);
    zoom_x = static_cast<float>(input.width) / static_cast<float>(inner.width);
    zoom_y = static_cast<float>(input.height) / static_cast<float>(inner.height);
  }

  // From a centre and size in fractions of the input. Darknet halves the margin exactly here, though it
  // rounded when it placed the image (correct_yolo_boxes).
  YOLO_SHARED Box<float> fractions(float x, float y, float w, float h) const {
    x = x * zoom_x - (zoom_x - 1) / 2, y = y * zoom_y - (zoom_y - 1) / 2;
    w = w * zoom_x / 2, h = h * zoom_y / 2;
    return {x - w, y - h, x + w, y + h};
  }

  YOLO_SHARED Box<float> pixels(Box<float> box, bool clip) const {
    const float width = static_cast<float>(image.width), height = static_cast<float>(image.height);
    if (clip) {
      box = {clamp(box.x1, 0.0f, 1.0f), clamp(box.y1, 0.0f, 1.0f), clamp(box.x2, 0.0f, 1.0f), clamp(box.y2, 0.0f, 1.0f)};
    }
    return {box.x1 * width, box.y1 * height, box.x2 * width, box.y2 * height};
  }
};

// A head's raw input, [B, channels, rows, columns], with strides in elements. [detection] has channels only.
template <class Element>
struct HeadInput {
  const Element* data;
  int64_t image_stride, channel_stride, row_stride, column_stride;
  int32_t rows, columns;  // of the grid
};

template <class Element>
HeadInput<Element> head_input(const Head& head, const Element* data, int64_t rows, int64_t columns,
                              const int64_t (&strides)[4]) {
  if (head.kind == Head::kDetection) rows = columns = head.side;
  return {data, strides[0], strides[1], strides[2], strides[3], static_cast<int32_t>(rows), static_cast<int32_t>(columns)};
}

struct OneByOne {
  YOLO_SHARED void operator()(double (&values)[4]) const {
    for (double& value : values) value = exponential(value);
  }
};

// One box of one cell. Candidates of equal score rank by head, slot, row, column and class, in that order.
template <class Element>
class Slot {
 public:
  YOLO_SHARED Slot(const Head& head, const HeadInput<Element>& input, int64_t image, int slot, int row, int column)
      : head_(head), input_(input), slot_(slot), row_(row), column_(column) {
    const Element* data = input.data + image * input.image_stride;
    const int64_t step = input.channel_stride;
    if (head.kind == Head::kDetection) {  // three blocks: classes, confidences, boxes
      const int64_t cells = int64_t{head.side} * head.side, cell = int64_t{row} * head.side + column;
      classes_ = data + cell * head.classes * step;
      object_ = data + (cells * head.classes + cell * head.slots + slot) * step;
      box_ = data + (cells * (head.classes + head.slots) + (cell * head.slots + slot) * 4) * step;
    } else {
      const int64_t first = int64_t{slot} * (head.box_values() + 1 + head.classes);
      box_ = data + first * step + row * input.row_stride + column * input.column_stride;
      object_ = box_ + head.box_values() * step;
      classes_ = object_ + step;
    }
  }

  YOLO_SHARED const Element* objectness_address() const { return object_; }
  YOLO_SHARED const Element* classes_address() const { return classes_; }
  YOLO_SHARED float raw_objectness() const { return static_cast<float>(*object_); }
  YOLO_SHARED float raw_class(int index) const { return static_cast<float>(classes_[index * input_.channel_stride]); }

  YOLO_SHARED float objectness() const { return head_.raw_objectness() ? raw_objectness() : logistic(raw_objectness()); }

  // One less the mean spread for [Gaussian_yolo], else 1.
  YOLO_SHARED float certainty() const {
    if (head_.kind != Head::kGaussian) return 1;
    return 1 - (logistic(value(1)) + logistic(value(3)) + logistic(value(5)) + logistic(value(7))) / 4;
  }

  // Whether no other box of this cell has more objectness, nor an earlier one as much.
  YOLO_SHARED bool best_in_cell(int64_t image) const {
    const float own = raw_objectness();
    for (int other = 0; other < head_.slots; ++other) {
      const float rival = Slot(head_, input_, image, other, row_, column_).raw_objectness();
      if (rival > own || (rival == own && other < slot_)) return false;
    }
    return true;
  }

  // Corners in fractions of the image. A caller with vectors may bring its own way to take four exponentials.
  template <class Exponentials = OneByOne>
  YOLO_SHARED Box<float> box(const Frame& frame, Exponentials exponentials = {}) const {
    const int step = head_.box_values() / 4;
    float t[4] = {value(0), value(step), value(2 * step), value(3 * step)};
    const float columns = static_cast<float>(input_.columns), rows = static_cast<float>(input_.rows);
    if (head_.kind == Head::kDetection) {
      if (head_.sqrt) t[2] *= t[2], t[3] *= t[3];
    } else {
      if (head_.new_coords) t[2] = t[2] * t[2] * 4, t[3] = t[3] * t[3] * 4;
      else activate(t, exponentials);
      const bool in_cells = head_.kind == Head::kRegion;
      for (int i = 0; i < 2; ++i) t[i] = t[i] * head_.scale_x_y - (head_.scale_x_y - 1) / 2;
      t[2] = t[2] * head_.anchors[slot_][0] / (in_cells ? columns : static_cast<float>(frame.input.width));
      t[3] = t[3] * head_.anchors[slot_][1] / (in_cells ? rows : static_cast<float>(frame.input.height));
    }
    const float x = (static_cast<float>(column_) + t[0]) / columns, y = (static_cast<float>(row_) + t[1]) / rows;
    return frame.fractions(x + head_.to_centre * t[2], y + head_.to_centre * t[3], t[2], t[3]);
  }

 private:
  YOLO_SHARED float value(int index) const { return static_cast<float>(box_[index * input_.channel_stride]); }

  // The logistic of the offsets and the exponential of the sizes.
  template <class Exponentials>
  YOLO_SHARED static void activate(float (&t)[4], Exponentials exponentials) {
    double powers[4] = {-t[0], -t[1], t[2], t[3]};
    exponentials(powers);
    for (int i = 0; i < 4; ++i) t[i] = static_cast<float>(i < 2 ? 1.0 / (1.0 + powers[i]) : powers[i]);
  }

  const Head& head_;
  const HeadInput<Element>& input_;
  const Element *box_, *object_, *classes_;
  int slot_, row_, column_;
};

// A softmax's term, to be divided by the sum of them all, which is taken in class order.
template <class Bits = uint64_t, class Real>
YOLO_SHARED Real softmax_term(Real raw, float largest) {
  return exponential<Bits>(raw - static_cast<double>(largest));
}

YOLO_SHARED float class_score(float objectness, float probability, float certainty) {
  return objectness * probability * certainty;
}

YOLO_SHARED bool passes(float score, float conf) { return score > conf && score < INFINITY; }

}  // namespace yolo
