// Threshold, decode and NMS in one call. Raw values are filtered first, so only what can pass is ever decoded.
#include <algorithm>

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

struct Candidates {
  std::vector<Box<float>> boxes;  // fractions of the image
  std::vector<float> scores;
  std::vector<int64_t> class_ids;
};

// Adds one head's candidates in one image.
class HeadReader {
 public:
  HeadReader(const PostprocessJob& job, size_t head, int64_t image, Candidates& found)
      : head_(job.heads[head]), input_(job.inputs[head]), frame_(job.frames[image]), readout_(job.readout),
        image_(image), found_(found), ids_(head_.classes), values_(head_.classes + kDoubles),
        terms_(head_.classes + kDoubles) {}

  void read() {
    const float floor = head_.objectness_floor(readout_.conf);
    const int columns = input_.columns, cells = input_.rows * columns;
    const bool one_run = input_.row_stride == columns * input_.column_stride;
    for (int slot = 0; slot < head_.slots; ++slot) {
      const auto read_cell = [&](int cell) { read_slot({head_, input_, image_, slot, cell / columns, cell % columns}); };
      if (!head_.gated()) {
        for (int cell = 0; cell < cells; ++cell) read_cell(cell);
        continue;
      }
      const int run = one_run ? cells : columns;
      for (int first = 0; first < cells; first += run) {
        const float* plane = Slot<float>(head_, input_, image_, slot, first / columns, 0).objectness_address();
        for_each_above(plane, input_.column_stride, run, floor, [&](int i) { read_cell(first + i); });
      }
    }
  }

 private:
  template <class Visit>
  static void for_each_above(const float* values, int64_t stride, int count, float floor, Visit visit) {
    int i = 0;
    for (; stride == 1 && i + kLanes<float> <= count; i += kLanes<float>) {
      for_each_bit(bits_above(load(values + i), splat(floor)), [&](int lane) { visit(i + lane); });
    }
    for (; i < count; ++i) {
      if (values[i * stride] > floor) visit(i);
    }
  }

  void read_slot(const Slot<float>& slot) {
    const float objectness = slot.objectness(), conf = readout_.conf;
    if (head_.gated() && !(objectness > conf)) return;
    if (readout_.best_in_cell && !slot.best_in_cell(image_)) return;
    const int listed = head_.scoring == Head::kLogistic ? list_logistic(slot, logit_floor(conf / objectness))
                       : head_.scoring == Head::kSoftmax ? list_softmax(slot)
                                                         : list_raw(slot);
    if (listed == 0) return;

    const float certainty = slot.certainty();
    int passed = 0;
    for (int i = 0; i < listed; ++i) {
      const float score = class_score(objectness, values_[i], certainty);
      ids_[passed] = ids_[i], values_[passed] = score;
      passed += passes(score, conf);
    }
    if (passed == 0) return;
    const Box<float> box = slot.box(frame_);
    if (!is_finite(frame_.pixels(box, false))) return;

    if (readout_.best_class) return add(box, std::max_element(values_.data(), values_.data() + passed) - values_.data());
    for (int i = 0; i < passed; ++i) add(box, i);
  }

  void add(const Box<float>& box, size_t listed) {
    found_.boxes.push_back(box), found_.scores.push_back(values_[listed]), found_.class_ids.push_back(ids_[listed]);
  }

  // Each of these lists the classes that may pass in `ids_`, and their probabilities in `values_`.
  int list_raw(const Slot<float>& slot) {
    for (int k = 0, classes = head_.classes; k < classes; ++k) ids_[k] = k, values_[k] = slot.raw_class(k);
    return head_.classes;
  }

  int list_logistic(const Slot<float>& slot, float floor) {
    int listed = 0;
    for (int k = 0, classes = head_.classes; k < classes; ++k) {
      ids_[listed] = k;
      listed += slot.raw_class(k) > floor;
    }
    for (int i = 0; i < listed; i += kDoubles) {
      Vector<double> logits;
      for (int lane = 0; lane < kDoubles; ++lane) logits[lane] = slot.raw_class(ids_[std::min(i + lane, listed - 1)]);
      store_narrowed(&values_[i], logistic<Vector<uint64_t>>(logits));
    }
    return listed;
  }

  int list_softmax(const Slot<float>& slot) {
    const int classes = list_raw(slot);
    std::fill_n(&values_[classes], kDoubles, 0.0f);
    float largest = -INFINITY;
    for (int k = 0; k < classes; ++k) largest = greater(values_[k], largest);
    for (int k = 0; k < classes; k += kDoubles) {
      store(&terms_[k], softmax_term<Vector<uint64_t>>(load_widened(&values_[k]), largest));
    }
    double sum = 0;
    for (int k = 0; k < classes; ++k) sum += terms_[k];
    for (int k = 0; k < classes; k += kDoubles) store_narrowed(&values_[k], load(&terms_[k]) / sum);
    return classes;
  }

  const Head& head_;
  const HeadInput<float> input_;
  const Frame& frame_;
  const Readout readout_;
  const int64_t image_;
  Candidates& found_;
  const Buffer<int32_t> ids_;
  const Buffer<float> values_;
  const Buffer<double> terms_;
};

std::vector<Detection> detect(const PostprocessJob& job, int64_t image) {
  constexpr size_t kUsual = 256;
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
