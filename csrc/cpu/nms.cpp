// Greedy non-maximum suppression, in memory linear in the number of boxes.
//
// Boxes are ranked once and split by class. Within a class each box that is still standing is kept, and strikes
// out those that it overlaps, a vector at a time. Large classes are laid out on a grid so that it meets only its
// neighbours. Overlap is symmetric, so striking a box whose turn has passed does no harm. Small classes take turns,
// so that none waits for its own last result and no branch depends on it.
#include "box_block.h"
#include "grid.h"
#include "kernels.h"
#include "parallel.h"
#include "sort.h"

namespace yolo::YOLO_ISA {
namespace {

// Classes of more boxes than this use the grid. Chosen with benchmarks/test_nms.py.
constexpr uint32_t kGridFrom = 192;
constexpr uint32_t kCachedUpTo = 4096;  // larger ones are prefetched
// Classes of up to this many, at most 64, take turns.
constexpr uint32_t kTurnsUpTo = 4 * kLanes<float>;

template <class T>
constexpr auto kEachLane = std::make_integer_sequence<int, kLanes<T>>();

// Indices of boxes, followed by enough zeros to read a whole vector from anywhere.
class Indices : public Buffer<uint32_t> {
 public:
  explicit Indices(uint32_t count) : Buffer(size_t{count} + kLanes<float>) {
    store(data() + count, Vector<uint32_t>{});
  }
};

// A class's boxes in blocks, with a bit for each that is set once it is out of play.
template <class T>
class Field {
 public:
  static constexpr uint32_t kWidth = kLanes<T>;

  Field(BoxBlock<T>* blocks, uint16_t* struck, uint32_t count, Suppression<T> rule)
      : blocks_(blocks), struck_(struck), rule_(rule) {
    std::fill_n(struck, ceil_div(count, kWidth), 0);
  }

  // Puts boxes[indices[i]] at each place i.
  void fill(const Box<T>* boxes, const uint32_t* indices, uint32_t count) {
    for (uint32_t i = 0; i < count; i += kWidth)
      blocks_[i / kWidth].set_all(gathered(boxes, indices + i, kEachLane<T>));
    for (uint32_t i = count; i % kWidth; ++i) blocks_[i / kWidth].set(i % kWidth, {});
  }

  Box<T> get(uint32_t place) const { return blocks_[place / kWidth].get(place % kWidth); }
  void prefetch(uint32_t place) const {
    __builtin_prefetch(blocks_[place / kWidth].x1), __builtin_prefetch(blocks_[place / kWidth].x2);
  }
  bool is_struck(uint32_t place) const { return struck_[place / kWidth] >> place % kWidth & 1; }

  // Strikes out what `box` suppresses in the blocks that hold the places from `begin` up to `end`.
  template <bool kDiou>
  YOLO_SHARED void strike(const Box<T>& box, uint32_t begin, uint32_t end) {
    const Box<Vector<T>> wide = splat_box(box);
    const Vector<T> wide_area = area(wide), threshold = splat(rule_.threshold);
    for (uint32_t block = begin / kWidth; block * kWidth < end; ++block) {
      const Box<Vector<T>> others = blocks_[block].all();
      const uint32_t hits = bits_above(iou(wide, wide_area, others, area(others)), threshold);
      if constexpr (kDiou) {
        for_each_bit(hits & ~struck_[block],
                     [&](int lane) { struck_[block] |= rule_.holds(box, blocks_[block].get(lane)) << lane; });
      } else {
        struck_[block] |= hits;
      }
    }
  }

  // Takes a kept box out of play, which spares DIoU from measuring it again.
  void retire(uint32_t place) { struck_[place / kWidth] |= 1 << place % kWidth; }

 private:
  BoxBlock<T>* blocks_;
  uint16_t* struck_;
  Suppression<T> rule_;
};

// `members` are the indices of a class's boxes, best first. Both ways set kept[index] for each survivor.
template <bool kDiou, class T>
void suppress_in_order(const NmsJob<T>& job, const uint32_t* members, uint32_t count, Field<T> field, uint8_t* kept) {
  field.fill(job.boxes, members, count);
  for (uint32_t i = 0, room = job.limit; i < count && room; ++i) {
    if (field.is_struck(i)) continue;
    kept[members[i]] = 1, --room;
    if (kDiou) field.retire(i);
    field.template strike<kDiou>(field.get(i), i + 1, count);
  }
}

template <bool kDiou, class T>
void suppress_on_grid(const NmsJob<T>& job, const uint32_t* members, uint32_t count, Field<T> field, uint8_t* kept) {
  const Grid<T> grid(job.boxes, members, count);
  const Indices place_buffer(count), by_cell(count);
  const Buffer<uint32_t> start_buffer(grid.cells() + 1);
  uint32_t *const places = place_buffer.data(), *const starts = start_buffer.data();
  const Buffer<BoxBlock<T>> block_buffer(ceil_div(count, kLanes<T>));
  BoxBlock<T>* const ranked = block_buffer.data();
  Vector<T> widths{}, heights{};
  for (uint32_t i = 0; i < count; i += kLanes<T>) {  // past the end are boxes of other classes, which do no harm
    const Box<Vector<T>> some = gathered(job.boxes, members + i, kEachLane<T>);
    widths = greater(some.x2 - some.x1, widths), heights = greater(some.y2 - some.y1, heights);
    store(places + i, grid.cell(some));
    ranked[i / kLanes<T>].set_all(some);
  }
  T widest = 0, tallest = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane)
    widest = greater(widest, widths[lane]), tallest = greater(tallest, heights[lane]);
  starts[0] = 0;
  counting_sort(
      count, starts + 1, grid.cells(), [=](size_t i) { return places[i]; },
      [=, sorted = by_cell.data()](size_t i, uint32_t place) { places[i] = place, sorted[place] = members[i]; });
  field.fill(job.boxes, by_cell.data(), count);

  // A vector of boxes at a time: first find where each must look, which depends on nothing that the others do.
  constexpr uint32_t kAhead = kLanes<T>;
  const Reach<T> reach(job.rule.threshold, widest, tallest);
  for (uint32_t first = 0, room = job.limit; first < count; first += kAhead) {
    uint32_t standing = 0;
    for (uint32_t i = 0; i < std::min(kAhead, count - first); ++i) {
      standing |= uint32_t{!field.is_struck(places[first + i])} << i;
    }
    if (standing == 0) continue;
    const BoxBlock<T>& block = ranked[first / kAhead];
    const auto patches = grid.patches(reach.around(block.all()));
    if (count > kCachedUpTo) {
      for_each_bit(standing,
                   [&](int i) { __builtin_prefetch(starts + patches.first[i]), field.prefetch(places[first + i]); });
    }
    for (; standing; standing &= standing - 1) {
      const uint32_t lane = __builtin_ctz(standing), i = first + lane;
      if (field.is_struck(places[i])) continue;
      if (room-- == 0) return;
      kept[members[i]] = 1;
      if (kDiou) field.retire(places[i]);
      const Box<T> box = block.get(lane);
      if (!(box.x1 < box.x2 && box.y1 < box.y2)) continue;
      for (int32_t cell = patches.first[lane], width = patches.width[lane]; cell <= patches.last[lane];
           cell += grid.columns()) {
        field.template strike<kDiou>(box, starts[cell], starts[cell + width]);
      }
    }
  }
}

template <bool kDiou, class T>
void suppress(const NmsJob<T>& job, const uint32_t* members, uint32_t count, uint8_t* kept) {
  if (count <= kGridFrom) {
    alignas(64) BoxBlock<T> blocks[ceil_div(kGridFrom, kLanes<T>)];
    uint16_t struck[ceil_div(kGridFrom, kLanes<T>)];
    return suppress_in_order<kDiou>(job, members, count, Field<T>(blocks, struck, count, job.rule), kept);
  }
  const Buffer<BoxBlock<T>> blocks(ceil_div(count, kLanes<T>));
  const Buffer<uint16_t> struck(ceil_div(count, kLanes<T>));
  const Field<T> field(blocks.data(), struck.data(), count, job.rule);
  // Below zero even boxes that do not touch suppress each other, so distance rules out nothing.
  if (job.rule.threshold < 0) suppress_in_order<kDiou>(job, members, count, field, kept);
  else suppress_on_grid<kDiou>(job, members, count, field, kept);
}

template <class T>
void suppress_class(const NmsJob<T>& job, const uint32_t* members, uint32_t count, uint8_t* kept) {
  if (job.rule.beta == 0) suppress<false>(job, members, count, kept);
  else suppress<true>(job, members, count, kept);
}

// Collects small classes, and in each round keeps the best box that still stands in each of them.
template <class T>
class SmallClasses {
 public:
  SmallClasses(const NmsJob<T>& job, uint8_t* kept) : job_(job), kept_(kept) {}

  void add(const uint32_t* members, uint32_t count) {
    classes_[waiting_++] = {~uint64_t{0} >> (64 - count), members, blocks_ + used_};
    uint32_t i = 0;
    do blocks_[used_++].set_all(gathered(job_.boxes, members + i, kEachLane<T>));
    while ((i += kWidth) < count);
    if (used_ >= kBlocks) finish();
  }

  void finish() {
    uint32_t waiting = std::exchange(waiting_, 0);
    for (used_ = 0; waiting > 0;) {
      uint64_t done = job_.rule.beta == 0 ? round<false>(waiting) : round<true>(waiting);
      for (; done; done ^= uint64_t{1} << (bit_width(done) - 1)) classes_[bit_width(done) - 1] = classes_[--waiting];
    }
  }

 private:
  static constexpr uint32_t kWidth = kLanes<T>, kBlocks = 64;

  struct Class {
    uint64_t standing;  // a bit for each member
    const uint32_t* members;
    const BoxBlock<T>* blocks;
  };

  // Returns a bit for each class that is done.
  template <bool kDiou>
  uint64_t round(uint32_t waiting) {
    const Suppression<T> rule = job_.rule;
    const Vector<T> threshold = splat(rule.threshold);
    uint32_t winners[kBlocks];
    uint64_t done = 0;
    for (uint32_t i = 0; i < waiting; ++i) {
      const auto [standing, members, blocks] = classes_[i];
      const uint32_t best = __builtin_ctzll(standing);
      const uint64_t rest = standing & (standing - 1);
      const Box<T> box = blocks[best / kWidth].get(best % kWidth);
      const Box<Vector<T>> wide = splat_box(box);
      uint64_t hits = 0;
      uint32_t first = best / kWidth * kWidth;
      do {
        const Box<Vector<T>> others = blocks[first / kWidth].all();
        hits |= uint64_t{bits_above(iou(wide, others), threshold)} << first;
        first += kWidth;
      } while (rest >> (first - 1) >> 1);
      if constexpr (kDiou) {
        for (uint64_t left = hits & rest; left; left &= left - 1) {
          const int other = __builtin_ctzll(left);
          hits ^= uint64_t{!rule.holds(box, job_.boxes[members[other]])} << other;
        }
      }
      classes_[i].standing = rest & ~hits, winners[i] = members[best];
      done |= uint64_t{(rest & ~hits) == 0} << i;
    }
    uint8_t* const kept = kept_;
    for (uint32_t i = 0; i < waiting; ++i) kept[winners[i]] = 1;
    return done;
  }

  const NmsJob<T>& job_;
  uint8_t* const kept_;
  uint32_t waiting_ = 0, used_ = 0;
  Class classes_[kBlocks];
  alignas(64) BoxBlock<T> blocks_[kBlocks + kTurnsUpTo / kWidth];
};

template <class T>
void suppress_each_class(const NmsJob<T>& job, const uint32_t* ranked, uint32_t count, uint8_t* kept, int threads) {
  const Buffer<uint64_t> id_buffer(count);
  const Indices member_buffer(count);
  const Buffer<uint32_t> order_buffer(count), start_buffer(size_t{count} + 1);
  uint64_t* const ids = id_buffer.data();
  uint32_t *const members = member_buffer.data(), *const order = order_buffer.data(),
                  *const starts = start_buffer.data();
  for (uint32_t i = 0; i < count; ++i) ids[i] = static_cast<uint64_t>(job.class_ids[ranked[i]]);
  stable_order(ids, count, order);
  for (uint32_t i = 0; i < count; ++i) members[i] = ranked[order[i]];
  uint32_t classes = 1;
  starts[0] = 0;
  for (uint32_t first = 1; first < count; first += 64) {
    uint64_t changes = 0;
    for (uint32_t i = std::min(count, first + 64); i-- > first;)
      changes = 2 * changes + (ids[order[i]] != ids[order[i - 1]]);
    for_each_bit(changes, [&](int bit) { starts[classes++] = first + bit; });
  }
  starts[classes] = count;

  SmallClasses<T> small(job, kept);
  std::vector<uint32_t> large;
  for (uint32_t i = 0; i < classes; ++i) {
    const uint32_t size = starts[i + 1] - starts[i];
    if (size <= kTurnsUpTo) small.add(members + starts[i], size);
    else large.push_back(i);
  }
  small.finish();
  parallel_for(large.size(), threads, [&](int64_t i) {
    suppress_class(job, members + starts[large[i]], starts[large[i] + 1] - starts[large[i]], kept);
  });
}

template <class T>
bool all_finite(const T* values, size_t count) {
  Vector<T> sums[4] = {};
  size_t i = 0;
  for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>) {
    for (int k = 0; k < 4; ++k) sums[k] += load(values + i + k * kLanes<T>) * 0;
  }
  bool finite = bits_above(splat(T{1}), sums[0] + sums[1] + sums[2] + sums[3]) == (1u << kLanes<T>) - 1;
  for (; i < count; ++i) finite &= is_finite(values[i]);
  return finite;
}

// Fills `ranked` with the indices of the finite boxes, best first, and returns their number.
template <class T>
uint32_t rank(const NmsJob<T>& job, uint32_t* ranked) {
  using Key = decltype(rank_key(T{}));
  const Buffer<Key> buffer(job.count);
  Key* const keys = buffer.data();
  const T* const scores = job.scores;
  uint32_t count = job.count;
  for (uint32_t i = 0; i < count; ++i) keys[i] = rank_key(scores[i]);
  if (!all_finite(scores, count) || !all_finite(&job.boxes->x1, size_t{4} * count)) {
    for (uint32_t i = 0; i < job.count; ++i) {
      if (!is_finite(scores[i]) || !is_finite(job.boxes[i])) keys[i] = ~Key{}, --count;  // they rank last
    }
  }
  stable_order(keys, job.count, ranked);
  std::fill(ranked + count, ranked + job.count, ranked[0]);
  return count;
}

}  // namespace

template <class T>
std::vector<uint32_t> nms(const NmsJob<T>& job, int threads) {
  if (job.count < 2)
    return std::vector<uint32_t>(job.count && job.limit && is_finite(*job.scores) && is_finite(*job.boxes));
  const Indices ranked_buffer(job.count);
  uint32_t* const ranked = ranked_buffer.data();
  const uint32_t count = rank(job, ranked);
  uint32_t total = count;
  if (count > 1 && job.rule.threshold < 1) {
    const Buffer<uint8_t> kept_buffer(job.count);
    uint8_t* const kept = kept_buffer.data();
    std::fill_n(kept, job.count, 0);
    if (job.class_ids) suppress_each_class(job, ranked, count, kept, threads);
    else suppress_class(job, ranked, count, kept);
    total = 0;
    in_stages(
        count, [=](size_t i) { return ranked[i] << 1 | kept[ranked[i]]; }, [](uint32_t both) { return both; },
        [&](size_t, uint32_t both) { ranked[total] = both >> 1, total += both & 1; });
  }
  return {ranked, ranked + std::min(total, job.limit)};
}

template std::vector<uint32_t> nms(const NmsJob<float>&, int);
template std::vector<uint32_t> nms(const NmsJob<double>&, int);

}  // namespace yolo::YOLO_ISA
