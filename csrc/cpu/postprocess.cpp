// Threshold, decode and NMS in one call. Raw values are filtered first, so only what can pass is ever decoded.
#include <algorithm>
#include <utility>

#include "../common/tree.h"
#include "kernels.h"
#include "parallel.h"
#include "simd.h"

namespace yolo::YOLO_ISA {
namespace {

constexpr int kDoubles = kLanes<double>;

Vector<double> load_widened(const float* from) {
  return __builtin_convertvector((load<float, kDoubles>(from)), Vector<double>);
}

void store_narrowed(float* to, Vector<double> values) {
  store(to, __builtin_convertvector(values, Vector<float, kDoubles>));
}

// In place. There must be room for a vector past the end.
void apply_logistic(float* values, int count) {
  std::fill_n(values + count, kDoubles, 0.0f);
  for (int i = 0; i < count; i += kDoubles) {
    store_narrowed(values + i, logistic<Vector<uint64_t>>(load_widened(values + i)));
  }
}

struct InVectors {
  YOLO_SHARED void operator()(double (&values)[4]) const {
    constexpr int lanes = kDoubles < 4 ? kDoubles : 4;
    for (int i = 0; i < 4; i += lanes) {
      Vector<double, lanes> some{};
      for (int lane = 0; lane < lanes; ++lane) some[lane] = values[i + lane];
      store(values + i, exponential<Vector<uint64_t, lanes>>(some));
    }
  }
};

struct Candidates {
  std::vector<Box<float>> boxes;  // fractions of the image
  std::vector<float> scores;
  std::vector<int64_t> class_ids;
};

// Adds one head's candidates in one image. Slots go through each step a few dozen at a time, so that the
// exponentials fill vectors and the waits for memory overlap.
class HeadReader {
 public:
  HeadReader(const PostprocessJob& job, size_t head, int64_t image, Candidates& found)
      : head_(job.heads[head]), input_(job.inputs[head]), frame_(job.frames[image]), readout_(job.readout),
        image_(image), found_(found), ids_(kListed + head_.classes), values_(kListed + head_.classes + kDoubles),
        terms_(head_.classes + kDoubles), known_(head_.scoring == Head::kTree && head_.tree.mapped ? head_.classes : 0) {}

  void read() {
    const float floor = head_.objectness_floor(readout_.conf);
    const int columns = input_.columns, cells = input_.rows * columns;
    const int run = input_.row_stride == columns * input_.column_stride ? cells : columns;
    for (int slot = 0; slot < head_.slots; ++slot) {
      if (!head_.gated()) {
        for (int cell = 0; cell < cells; ++cell) enqueue(slot, cell);
        continue;
      }
      for (int first = 0; first < cells; first += run) {
        const float* plane = Slot<float>(head_, input_, image_, slot, first / columns, 0).objectness_address();
        for_each_above(plane, input_.column_stride, run, floor, [&](int i) { enqueue(slot, first + i); });
      }
    }
    read_queue();
  }

 private:
  static constexpr int kQueued = 64, kListed = 128;

  struct Position {
    int slot, row, column;
  };

  Slot<float> slot_at(int queued) const {
    return {head_, input_, image_, queue_[queued].slot, queue_[queued].row, queue_[queued].column};
  }

  void enqueue(int slot, int cell) {
    queue_[queued_++] = {slot, cell / input_.columns, cell % input_.columns};
    if (queued_ == kQueued) read_queue();
  }

  void read_queue() {
    const int queued = std::exchange(queued_, 0);
    for (int i = 0; i < queued; ++i) objectness_[i] = slot_at(i).raw_objectness();
    if (!head_.raw_objectness()) apply_logistic(objectness_, queued);
    if (head_.scoring == Head::kTree) {
      for (int i = 0; i < queued; ++i) read_tree(i);
      return;
    }
    for (int first = 0, last = 0; first < queued; first = last) {
      int listed = 0;
      for (; last < queued && listed < kListed; ++last) ends_[last] = listed = list_classes(last, listed);
      if (head_.scoring == Head::kLogistic) apply_logistic(values_.data(), listed);
      for (int i = first, begin = 0; i < last; begin = ends_[i++]) {
        if (begin < ends_[i]) add_candidates(i, begin, ends_[i]);
      }
    }
  }

  bool wanted(int queued, const Slot<float>& slot) const {
    return (!head_.gated() || objectness_[queued] > readout_.conf) && (!readout_.best_in_cell || slot.best_in_cell(image_));
  }

  void read_tree(int queued) {
    const Slot<float> slot = slot_at(queued);
    if (!wanted(queued, slot)) return;
    const Box<float> box = slot.box(frame_, InVectors{});
    if (!is_finite(frame_.pixels(box, false))) return;
    const auto groups = [&, visit = ++visits_](int32_t node) {
      const TreeNode& member = head_.tree.nodes[node];
      if (known_.empty()) return shares_of(slot, member);
      Known& known = known_[member.first];  // the paths of a map's classes meet
      if (known.visit != visit) known = {visit, shares_of(slot, member)};
      return known.shares;
    };
    TreeReader(head_, slot, groups).read(objectness_[queued], readout_.conf, readout_.best_class, [&](ScoredClass one) {
      found_.boxes.push_back(box), found_.scores.push_back(one.score), found_.class_ids.push_back(one.class_id);
    });
  }

  // Appends the classes of a queued slot that may pass to `ids_`, and their values to `values_`. Returns the new end.
  int list_classes(int queued, int end) {
    const Slot<float> slot = slot_at(queued);
    if (!wanted(queued, slot)) return end;
    const float needed = readout_.conf / objectness_[queued];
    const float* from = slot.classes_address();
    int64_t stride = input_.channel_stride;
    if (head_.scoring == Head::kSoftmax) from = softmax(slot, &values_[end]), stride = 1;

    int32_t* const ids = ids_.data();
    float* const values = values_.data();
    const auto list = [&](int k) { ids[end] = k, values[end++] = from[k * stride]; };
    if (head_.scoring == Head::kLogistic) {
      for_each_above(from, stride, head_.classes, logit_floor(needed), list);
    } else if (objectness_[queued] > 0 && needed > 1e-30f && readout_.conf > 1e-30f) {
      for_each_above(from, stride, head_.classes, lesser(needed, 1e30f) * 0.99999f, list);
    } else {  // two negative values can multiply to a good score
      for (int k = 0; k < head_.classes; ++k) list(k);
    }
    return end;
  }

  const float* softmax(const Slot<float>& slot, float* out) {
    const int classes = head_.classes;
    float largest = -INFINITY;
    for (int k = 0; k < classes; ++k) largest = greater(out[k] = slot.raw_class(k), largest);
    std::fill_n(out + classes, kDoubles, 0.0f);
    for (int k = 0; k < classes; k += kDoubles) {
      store(&terms_[k], softmax_term<Vector<uint64_t>>(load_widened(out + k), largest));
    }
    double sum = 0;
    for (int k = 0; k < classes; ++k) sum += terms_[k];
    for (int k = 0; k < classes; k += kDoubles) store_narrowed(out + k, load(&terms_[k]) / sum);
    return out;
  }

  void add_candidates(int queued, int begin, int end) {
    const Slot<float> slot = slot_at(queued);
    const Box<float> box = slot.box(frame_, InVectors{});
    if (!is_finite(frame_.pixels(box, false))) return;
    const float certainty = slot.certainty();
    const size_t before = found_.scores.size();
    for (int i = begin; i < end; ++i) {
      const float score = class_score(objectness_[queued], values_[i], certainty);
      if (!passes(score, readout_.conf)) continue;
      if (!readout_.best_class || found_.scores.size() == before) {
        found_.boxes.push_back(box), found_.scores.push_back(score), found_.class_ids.push_back(ids_[i]);
      } else if (score > found_.scores.back()) {
        found_.scores.back() = score, found_.class_ids.back() = ids_[i];
      }
    }
  }

  const Head& head_;
  const HeadInput<float> input_;
  const Frame& frame_;
  const Readout readout_;
  const int64_t image_;
  Candidates& found_;

  int queued_ = 0;
  Position queue_[kQueued];
  float objectness_[kQueued + kDoubles];
  int ends_[kQueued];  // of each queued slot's classes in the two lists
  const Buffer<int32_t> ids_;
  const Buffer<float> values_;
  const Buffer<double> terms_;

  struct Known {
    int64_t visit;
    Shares shares;
  };
  std::vector<Known> known_;  // of a tree's groups, in the box that was visited last
  int64_t visits_ = 0;
};

std::vector<Detection> detect(const PostprocessJob& job, int64_t image) {
  constexpr size_t kUsual = 64;  // larger blocks miss the allocator's quick path
  Candidates found;
  found.boxes.reserve(kUsual), found.scores.reserve(kUsual), found.class_ids.reserve(kUsual);
  for (size_t head = 0; head < job.heads.size(); ++head) HeadReader(job, head, image, found).read();

  const int64_t* class_ids = job.agnostic ? nullptr : found.class_ids.data();
  const auto count = static_cast<uint32_t>(found.scores.size());
  const std::vector<uint32_t> kept =
      nms<float>({found.boxes.data(), found.scores.data(), class_ids, count, job.rule, job.limit}, 1);
  std::vector<Detection> result(kept.size());
  std::transform(kept.begin(), kept.end(), result.begin(), [&](uint32_t i) {
    const Box<float> box = job.frames[image].pixels(found.boxes[i], job.clip);
    return Detection{box, found.scores[i], static_cast<int32_t>(found.class_ids[i])};
  });
  return result;
}

}  // namespace

std::vector<std::vector<Detection>> postprocess(const PostprocessJob& job, int threads) {
  std::vector<std::vector<Detection>> results(job.frames.size());
  parallel_for(results.size(), threads, [&](int64_t image) { results[image] = detect(job, image); });
  return results;
}

}  // namespace yolo::YOLO_ISA
