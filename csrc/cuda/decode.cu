// Threshold and decode, for all heads and the whole batch. A thread reads one objectness value, and most stop there.
// The block then spreads the classes of the few boxes that passed over all of its threads.
#include <new>

#include "../common/tree.h"
#include "candidates.cuh"

namespace yolo::gpu {
namespace {

constexpr int kThreads = 256;
constexpr size_t kHeadsPerLaunch = 8;  // what fits in a kernel's arguments
constexpr unsigned long long kNoClass = ~0ull;

template <class Element>
struct Layer {
  Head head;
  HeadInput<Element> input;
  uint32_t boxes, first_box;
  uint32_t end_block;  // among one image's blocks

  __device__ Slot<Element> slot(int64_t image, uint32_t box) const {
    const uint32_t columns = input.columns, rows = input.rows, line = box / columns;
    return Slot<Element>(head, input, image, line / rows, line % rows, box % columns);
  }
};

template <class Element>
struct DecodeArguments {
  Layer<Element> layers[kHeadsPerLaunch];
  uint32_t blocks_per_image;
  bool best_class, best_in_cell;
  Candidates found;
};

// A box whose classes are worth reading.
template <class Element>
struct Prospect {
  Slot<Element> slot;
  uint32_t box;
  float objectness, certainty;
  float bound;              // of raw class values: a floor for a logistic, and the largest for a softmax
  double sum;               // of a softmax's terms
  unsigned long long best;  // rank << 32 | index, of its best candidate so far
};

template <class Element>
struct DecodeMemory {
  uint32_t count;
  float conf, objectness_floor;  // the floor is of the raw value
  alignas(Prospect<Element>) unsigned char storage[kThreads * sizeof(Prospect<Element>)];

  __device__ Prospect<Element>* prospects() { return reinterpret_cast<Prospect<Element>*>(storage); }
};

// One block's share of one head in one image.
template <class Element>
class Decoder {
 public:
  __device__ Decoder(const DecodeArguments<Element>& arguments, const Layer<Element>& layer, int64_t image)
      : arguments_(arguments), found_(arguments.found), layer_(layer), head_(layer.head), image_(image),
        memory_(shared<DecodeMemory<Element>>()) {}

  __device__ void run(uint32_t box) const {
    if (threadIdx.x == 0) {
      memory_.count = 0;
      memory_.conf = found_.images[image_].thresholds.conf;
      memory_.objectness_floor = head_.objectness_floor(memory_.conf);
    }
    __syncthreads();
    if (box < layer_.boxes) consider(box);
    __syncthreads();
    if (memory_.count == 0) return;
    read_classes(memory_.count);
    if (!arguments_.best_class) return;
    __syncthreads();
    const unsigned long long best = threadIdx.x < memory_.count ? memory_.prospects()[threadIdx.x].best : kNoClass;
    append({static_cast<uint32_t>(best >> 32), static_cast<uint32_t>(best)}, best != kNoClass);
  }

 private:
  __device__ void consider(uint32_t box) const {
    const Slot<Element> slot = layer_.slot(image_, box);
    if (head_.gated() && !(slot.raw_objectness() > memory_.objectness_floor)) return;
    const float objectness = slot.objectness();
    if (head_.gated() && !(objectness > memory_.conf)) return;
    if (arguments_.best_in_cell && !slot.best_in_cell(image_)) return;
    const Frame frame = found_.frame(image_);
    const Box<float> corners = slot.box(frame);
    if (!is_finite(frame.pixels(corners, false))) return;

    Prospect<Element> prospect{slot, layer_.first_box + box, objectness, slot.certainty(), -INFINITY, 0, kNoClass};
    if (head_.scoring == Head::kLogistic) prospect.bound = logit_floor(memory_.conf / objectness);
    if (head_.scoring == Head::kSoftmax) {
      for (int k = 0; k < head_.classes; ++k) prospect.bound = greater(slot.raw_class(k), prospect.bound);
      for (int k = 0; k < head_.classes; ++k) prospect.sum += softmax_term<uint64_t, double>(slot.raw_class(k), prospect.bound);
    }
    found_.boxes[image_ * found_.boxes_per_image + prospect.box] = {corners};
    new (memory_.prospects() + atomicAdd(&memory_.count, 1u)) Prospect<Element>(prospect);
  }

  __device__ void read_classes(uint32_t prospects) const {
    // Neighbouring threads take whichever lie closer in memory: one box's classes, or one class of several boxes.
    const bool by_class = layer_.input.channel_stride == 1;
    const uint32_t pairs = prospects * head_.classes, inner = by_class ? head_.classes : prospects;
    for (uint32_t pair = threadIdx.x; pair - lane() < pairs; pair += kThreads) {
      Candidate candidate{};
      bool passed = false;
      if (pair < pairs) {
        Prospect<Element>& prospect = memory_.prospects()[by_class ? pair / inner : pair % inner];
        const uint32_t class_id = by_class ? pair % inner : pair / inner;
        const float value = score(prospect, class_id);
        candidate = {rank_key(value), prospect.box << found_.class_bits | class_id};
        passed = passes(value, memory_.conf);
        if (passed && arguments_.best_class) {
          atomicMin(&prospect.best, static_cast<unsigned long long>(candidate.rank) << 32 | candidate.index);
        }
      }
      if (!arguments_.best_class) append(candidate, passed);
    }
  }

  // Zero, which passes no threshold, if the raw value already rules the class out.
  __device__ float score(const Prospect<Element>& prospect, uint32_t class_id) const {
    float value = prospect.slot.raw_class(class_id);
    if (head_.scoring == Head::kLogistic) {
      if (!(value > prospect.bound)) return 0;
      value = logistic(value);
    } else if (head_.scoring == Head::kSoftmax) {
      value = static_cast<float>(softmax_term<uint64_t, double>(value, prospect.bound) / prospect.sum);
    }
    return class_score(prospect.objectness, value, prospect.certainty);
  }

  __device__ void append(Candidate candidate, bool wanted) const {
    const uint32_t place = claim(&found_.images[image_].counters.entries, wanted);
    if (wanted) found_.lists[image_].entries[place] = candidate;
  }

  const DecodeArguments<Element>& arguments_;
  const Candidates& found_;
  const Layer<Element>& layer_;
  const Head& head_;
  const int64_t image_;
  DecodeMemory<Element>& memory_;
};

// Four blocks to a multiprocessor allow 64 registers. Left to choose, ptxas aims lower and spills.
template <class Element>
__global__ void __launch_bounds__(kThreads, 4) decode_kernel(const __grid_constant__ DecodeArguments<Element> arguments) {
  const uint32_t image = blockIdx.x / arguments.blocks_per_image, block = blockIdx.x % arguments.blocks_per_image;
  uint32_t head = 0, first_block = 0;
  while (block >= arguments.layers[head].end_block) first_block = arguments.layers[head++].end_block;
  Decoder<Element>(arguments, arguments.layers[head], image).run((block - first_block) * kThreads + threadIdx.x);
}

template <class Element>
struct TreeArguments {
  Layer<Element> layer;
  bool best_class, best_in_cell;
  Candidates found;
};

// A class tree's reader visits few of the classes, one group after another, so each box keeps its one thread.
template <class Element>
__global__ void __launch_bounds__(kThreads, 2) tree_kernel(const __grid_constant__ TreeArguments<Element> arguments) {
  const Layer<Element>& layer = arguments.layer;
  const Candidates& found = arguments.found;
  const uint32_t image = blockIdx.x / layer.end_block, box = blockIdx.x % layer.end_block * kThreads + threadIdx.x;
  if (box >= layer.boxes) return;
  const Slot<Element> slot = layer.slot(image, box);
  const float conf = found.images[image].thresholds.conf, objectness = slot.objectness();
  if (!(objectness > conf) || (arguments.best_in_cell && !slot.best_in_cell(image))) return;
  const Frame frame = found.frame(image);
  const Box<float> corners = slot.box(frame);
  if (!is_finite(frame.pixels(corners, false))) return;
  found.boxes[image * found.boxes_per_image + layer.first_box + box] = {corners};

  const auto groups = [&](int32_t node) { return shares_of(slot, layer.head.tree.nodes[node]); };
  TreeReader<Element, decltype(groups)>(layer.head, slot, groups).read(objectness, conf, arguments.best_class, [&](ScoredClass one) {
    const uint32_t place = atomicAdd(&found.images[image].counters.entries, 1u);
    found.lists[image].entries[place] = {rank_key(one.score), (layer.first_box + box) << found.class_bits | one.class_id};
  });
}

template <class Element>
void decode_as(const PostprocessJob& job, const Candidates& found, Stream stream) {
  uint32_t first_box = 0;
  for (size_t first = 0; first < job.heads.size(); first += kHeadsPerLaunch) {
    DecodeArguments<Element> arguments{{}, 0, job.best_class, job.best_in_cell, found};
    for (size_t i = first; i < lesser(first + kHeadsPerLaunch, job.heads.size()); ++i) {
      const Head& head = job.heads[i];
      const Tensor& raw = job.inputs[i];
      const auto input = head_input(head, static_cast<const Element*>(raw.data), raw.shape[2], raw.shape[3], raw.strides);
      const auto boxes = static_cast<uint32_t>(boxes_of(head, raw));
      const uint32_t blocks = ceil_div(boxes, kThreads);
      if (head.scoring == Head::kTree) {
        launch("launching decode for a tree", tree_kernel<Element>, {raw.shape[0] * blocks, kThreads},
               {{head, input, boxes, first_box, blocks}, job.best_class, job.best_in_cell, found}, stream);
      } else {
        arguments.blocks_per_image += blocks;
      }
      arguments.layers[i - first] = {head, input, boxes, first_box, arguments.blocks_per_image};
      first_box += boxes;
    }
    if (arguments.blocks_per_image == 0) continue;
    const Grid grid{job.inputs[0].shape[0] * arguments.blocks_per_image, kThreads, sizeof(DecodeMemory<Element>)};
    launch("launching decode", decode_kernel<Element>, grid, arguments, stream);
  }
}

}  // namespace

void decode(const PostprocessJob& job, const Candidates& found, Stream stream) {
  switch (job.inputs[0].dtype) {
    case Dtype::kFloat16: return decode_as<__half>(job, found, stream);
    case Dtype::kBFloat16: return decode_as<__nv_bfloat16>(job, found, stream);
    default: return decode_as<float>(job, found, stream);
  }
}

}  // namespace yolo::gpu
