// Stable sorting: by radix, with passes only for the bits in which keys differ.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "simd.h"

namespace yolo::YOLO_ISA {

template <class Key>
struct Keyed {
  Key key;
  uint32_t index;
};

inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// For each i, calls finish(i, act(read(i))), in order, but with each stage done for several items at a time.
// Cloud machines commonly forbid a load to overtake a store whose address is not yet known. A plain loop that
// stores through what it has just loaded then runs one item at a time, at a third of this speed.
template <class Read, class Act, class Finish>
YOLO_SHARED void in_stages(uint32_t count, Read read, Act act, Finish finish) {
  constexpr uint32_t kBatch = 8;
  size_t i = 0;
  for (; i + kBatch <= count; i += kBatch) {
    uint32_t values[kBatch];
    for (size_t j = 0; j < kBatch; ++j) values[j] = read(i + j);
    for (size_t j = 0; j < kBatch; ++j) values[j] = act(values[j]);
    for (size_t j = 0; j < kBatch; ++j) finish(i + j, values[j]);
  }
  for (; i < count; ++i) finish(i, act(read(i)));
}

// A stable counting sort: calls put(i, place) for each item. Leaves in `ends` where each of the buckets ends.
template <class BucketOf, class Put>
YOLO_SHARED void counting_sort(uint32_t count, uint32_t* ends, uint32_t buckets, BucketOf bucket_of, Put put) {
  const auto take = [ends](uint32_t bucket) { return ends[bucket]++; };
  std::fill_n(ends, buckets, 0);
  in_stages(count, bucket_of, take, [](size_t, uint32_t) {});
  for (uint32_t bucket = 0, total = 0; bucket < buckets; ++bucket) total += std::exchange(ends[bucket], total);
  in_stages(count, bucket_of, take, put);
}

// Up to this many scores, comparing every pair is quicker than radix passes. Chosen with benchmarks/test_nms.py.
constexpr uint32_t kFewItems = 24 * kLanes<int32_t>;

// An item's place is the number of smaller keys, plus the number of equal ones before it.
inline void rank_sort(const Keyed<uint32_t>* items, Keyed<uint32_t>* sorted, uint32_t count) {
  constexpr uint32_t lanes = kLanes<int32_t>;
  int32_t keys[kFewItems] = {}, places[kFewItems];
  for (uint32_t i = 0; i < count; ++i) keys[i] = static_cast<int32_t>(items[i].key ^ 0x80000000u);
  Vector<int32_t> lane;
  for (uint32_t i = 0; i < lanes; ++i) lane[i] = i;
  for (uint32_t first = 0; first < count; first += lanes) {
    const Vector<int32_t> own = load(keys + first);
    Vector<int32_t> place = splat<int32_t>(first);  // a true comparison is -1
    for (uint32_t j = 0; j < first; ++j) place += keys[j] > own;
    for (uint32_t j = first; j < count; ++j) place -= keys[j] < own;
    for (int32_t j = 0; j < int32_t{lanes}; ++j) place -= (keys[first + j] == own) & (j < lane);
    store(places + first, place);
  }
  for (uint32_t i = 0; i < count; ++i) sorted[places[i]] = items[i];
}

// Sorts `items` by ascending key, using `spare`, of the same length. Returns whichever holds the result.
template <class Key>
Keyed<Key>* stable_sort(Keyed<Key>* items, Keyed<Key>* spare, uint32_t count) {
  if constexpr (sizeof(Key) == 4) {
    if (count <= kFewItems) return rank_sort(items, spare, count), spare;
  }
  Key low = std::numeric_limits<Key>::max(), high = 0;
  for (uint32_t i = 0; i < count; ++i) low = std::min(low, items[i].key), high = std::max(high, items[i].key);
  const int bits = bit_width(high - low);
  if (bits == 0) return items;

  constexpr int kWidestDigit = 11;  // its counters stay in the first-level cache
  const int passes = ceil_div(bits, std::clamp(bit_width(count), 7, kWidestDigit)), digit = ceil_div(bits, passes);
  const uint32_t mask = (1u << digit) - 1;
  uint32_t ends[1 << kWidestDigit];
  for (int shift = 0; shift < bits; shift += digit, std::swap(items, spare)) {
    counting_sort(
        count, ends, mask + 1, [=](size_t i) { return static_cast<uint32_t>((items[i].key - low) >> shift) & mask; },
        [=](size_t i, uint32_t place) { spare[place] = items[i]; });
  }
  return items;
}

}  // namespace yolo::YOLO_ISA
