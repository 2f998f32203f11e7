// Greedy non-maximum suppression, in memory linear in the number of boxes.
//
// Boxes are ranked once and split by class. Within a class each box that is still standing is kept, and strikes
// out those that it overlaps, a vector at a time. Large classes are laid out on a grid so that it meets only its
// neighbours. Overlap is symmetric, so striking a box whose turn has passed does no harm.
#include "grid.h"
#include "kernels.h"
#include "parallel.h"
#include "sort.h"

namespace yolo::YOLO_ISA {
namespace {

// Classes of more boxes than this use the grid. Chosen with benchmarks/test_nms.py.
constexpr uint32_t kGridFrom = 192;

// A class's boxes in blocks, with a bit for each that is set once it is out of play.
template <class T>
class Field {
 public:
  static constexpr uint32_t kWidth = kLanes<T>;

  Field(BoxBlock<T>* blocks, uint16_t* struck, uint32_t count, Suppression<T> rule)
      : blocks_(blocks), struck_(struck), rule_(rule) {
    std::fill_n(struck, ceil_div(count, kWidth), 0);
    blocks[(count - 1) / kWidth] = {};
  }

  void put(uint32_t place, const Box<T>& box) { blocks_[place / kWidth].set(place % kWidth, box); }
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

// `members` are a class's boxes, best first. Both ways set kept[index] for each survivor.
template <bool kDiou, class T, class Member>
void suppress_in_order(const NmsJob<T>& job, const Member* members, uint32_t count, Field<T> field, uint8_t* kept) {
  for (uint32_t i = 0; i < count; ++i) field.put(i, job.boxes[members[i].index]);
  for (uint32_t i = 0, room = job.limit; i < count && room; ++i) {
    if (field.is_struck(i)) continue;
    kept[members[i].index] = 1, --room;
    if (kDiou) field.retire(i);
    field.template strike<kDiou>(field.get(i), i + 1, count);
  }
}

template <bool kDiou, class T, class Member>
void suppress_on_grid(const NmsJob<T>& job, const Member* members, uint32_t count, Field<T> field, uint8_t* kept) {
  const Buffer<Box<T>> box_buffer(count);
  Box<T>* const boxes = box_buffer.data();
  T widest = 0, tallest = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const Box<T> box = boxes[i] = job.boxes[members[i].index];
    widest = greater(widest, box.x2 - box.x1), tallest = greater(tallest, box.y2 - box.y1);
  }
  const Grid<T> grid(boxes, count);
  const Buffer<uint32_t> place_buffer(count), start_buffer(grid.cells() + 1);
  uint32_t *const places = place_buffer.data(), *const starts = start_buffer.data();
  for (uint32_t i = 0; i < count; ++i) places[i] = grid.cell(boxes[i]);
  starts[0] = 0;
  counting_sort(
      count, starts + 1, grid.cells(), [=](size_t i) { return places[i]; },
      [&](size_t i, uint32_t place) { places[i] = place, field.put(place, boxes[i]); });

  // A few boxes at a time: first find where each must look, which depends on nothing that the others do.
  constexpr uint32_t kAhead = 32;
  const Reach<T> reach(job.rule.threshold, widest, tallest);
  for (uint32_t first = 0, room = job.limit; first < count; first += kAhead) {
    uint32_t standing = 0;
    for (uint32_t i = 0; i < std::min(kAhead, count - first); ++i) {
      standing |= uint32_t{!field.is_struck(places[first + i])} << i;
    }
    typename Grid<T>::Patch patches[kAhead];
    for_each_bit(standing, [&](int i) {
      patches[i] = grid.patch(reach.around(boxes[first + i]));
      __builtin_prefetch(starts + patches[i].first);
      field.prefetch(places[first + i]);
    });
    for (; standing; standing &= standing - 1) {
      const uint32_t i = first + __builtin_ctz(standing);
      if (field.is_struck(places[i])) continue;
      if (room-- == 0) return;
      kept[members[i].index] = 1;
      if (kDiou) field.retire(places[i]);
      const Box<T> box = boxes[i];
      if (!(box.x1 < box.x2 && box.y1 < box.y2)) continue;
      const auto patch = patches[i - first];
      for (uint32_t cell = patch.first; cell <= patch.last; cell += grid.columns()) {
        field.template strike<kDiou>(box, starts[cell], starts[cell + patch.width]);
      }
    }
  }
}

template <bool kDiou, class T, class Member>
void suppress(const NmsJob<T>& job, const Member* members, uint32_t count, uint8_t* kept) {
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

template <class T, class Member>
void suppress_class(const NmsJob<T>& job, const Member* members, uint32_t count, uint8_t* kept) {
  if (count == 1) kept[members->index] = 1;
  else if (job.rule.beta == 0) suppress<false>(job, members, count, kept);
  else suppress<true>(job, members, count, kept);
}

template <class T, class Ranked>
void suppress_each_class(const NmsJob<T>& job, const Ranked* ranked, uint32_t count, uint8_t* kept, int threads) {
  const Buffer<Keyed<uint64_t>> items(size_t{2} * count);
  for (uint32_t i = 0; i < count; ++i) {
    items[i] = {static_cast<uint64_t>(job.class_ids[ranked[i].index]), ranked[i].index};
  }
  const Keyed<uint64_t>* members = stable_sort(items.data(), items.data() + count, count);
  const Buffer<uint32_t> starts(count + 1);
  uint32_t classes = 1;
  starts[0] = 0;
  for (uint32_t i = 1; i < count; ++i) {
    if (members[i].key != members[i - 1].key) starts[classes++] = i;
  }
  starts[classes] = count;
  parallel_for(classes, threads,
               [&](int64_t i) { suppress_class(job, members + starts[i], starts[i + 1] - starts[i], kept); });
}

}  // namespace

template <class T>
std::vector<uint32_t> nms(const NmsJob<T>& job, int threads) {
  using Ranked = Keyed<decltype(rank_key(T{}))>;
  const Buffer<Ranked> items(size_t{2} * job.count);
  uint32_t count = 0;
  for (uint32_t i = 0; i < job.count; ++i) {
    if (is_finite(job.scores[i]) && is_finite(job.boxes[i])) items[count++] = {rank_key(job.scores[i]), i};
  }
  if (count == 0) return {};
  const Ranked* ranked = stable_sort(items.data(), items.data() + job.count, count);

  const bool keeps_all = job.rule.threshold >= 1;
  std::vector<uint8_t> kept(job.count, keeps_all);
  if (!keeps_all && job.class_ids) suppress_each_class(job, ranked, count, kept.data(), threads);
  else if (!keeps_all) suppress_class(job, ranked, count, kept.data());

  std::vector<uint32_t> result(count);
  uint32_t total = 0;
  in_stages(
      count, [&](size_t i) { return kept[ranked[i].index]; }, [](uint32_t flag) { return flag; },
      [&](size_t i, uint32_t flag) { result[total] = ranked[i].index, total += flag; });
  result.resize(std::min(total, job.limit));
  return result;
}

template std::vector<uint32_t> nms(const NmsJob<float>&, int);
template std::vector<uint32_t> nms(const NmsJob<double>&, int);

}  // namespace yolo::YOLO_ISA
