// Stable sorting: by a network of vector comparisons or, for many keys, by radix.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "simd.h"

namespace yolo::YOLO_ISA {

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

// Bitonic sort in its form where every comparison puts the smaller value first, so it needs no power of two.
class SortingNetwork {
 public:
  using Ints = Vector<int32_t>;
  static constexpr uint32_t kWidth = kLanes<int32_t>;

  static void sort(Ints* vectors, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) vectors[i] = sorted<kWidth>(vectors[i]);
    for (uint32_t run = 1; run < count; run *= 2) {
      for (uint32_t middle = run; middle < count; middle += 2 * run) {
        for (uint32_t i = 0, pairs = std::min(run, count - middle); i < pairs; ++i) {
          const Ints low = vectors[middle - 1 - i], high = partners<kWidth - 1>(vectors[middle + i], kEachLane);
          vectors[middle - 1 - i] = lesser(low, high);
          vectors[middle + i] = greater(low, high);  // left reversed, which is just as bitonic
        }
      }
      for (uint32_t gap = run / 2; gap > 0; gap /= 2) {
        for (uint32_t i = gap; i < count; i = (i + 1) | gap) {
          const Ints low = vectors[i - gap], high = vectors[i];
          vectors[i - gap] = lesser(low, high), vectors[i] = greater(low, high);
        }
      }
      for (uint32_t i = 0; i < count; ++i) vectors[i] = merged<kWidth / 2>(vectors[i]);
    }
  }

 private:
  static constexpr auto kEachLane = std::make_integer_sequence<int, kWidth>();

  template <int kFlipped, int... kLane>
  YOLO_SHARED static Ints partners(Ints values, std::integer_sequence<int, kLane...>) {
    return shuffled<(kLane ^ kFlipped)...>(values, values);
  }

  // Orders each pair of lanes whose numbers differ in the bits `kFlipped`.
  template <int kFlipped, int... kLane>
  YOLO_SHARED static Ints exchanged(Ints values, std::integer_sequence<int, kLane...> lanes) {
    const Ints others = partners<kFlipped>(values, lanes);
    return Ints{(kLane < (kLane ^ kFlipped) ? -1 : 0)...} ? lesser(values, others) : greater(values, others);
  }

  template <int kGap>
  YOLO_SHARED static Ints merged(Ints values) {
    if constexpr (kGap == 0) return values;
    else return merged<kGap / 2>(exchanged<kGap>(values, kEachLane));
  }

  template <int kRun>
  YOLO_SHARED static Ints sorted(Ints values) {
    if constexpr (kRun == 1) return values;
    else return merged<kRun / 4>(exchanged<kRun - 1>(sorted<kRun / 2>(values), kEachLane));
  }
};

// Up to this many keys, the network is quicker than radix passes. Chosen with benchmarks/test_nms.py.
constexpr uint32_t kNetworkUpTo = 64 * kLanes<int32_t> * kLanes<int32_t>;

// Sorts words that hold a key's leading bits and its index, then orders the keys that agree in those bits by insertion.
// Gives up if there are too many of them. `bits` is the width of the keys, less `low`.
template <class Key>
bool network_order(const Key* keys, uint32_t count, Key low, int bits, uint32_t* order) {
  using Ints = SortingNetwork::Ints;
  constexpr uint32_t width = SortingNetwork::kWidth;
  const int index_bits = bit_width(count - 1), dropped = std::max(0, bits + index_bits - 31);
  const uint32_t vectors = ceil_div(count, width);
  const Buffer<Ints> buffer(vectors + 1);
  int32_t* const words = reinterpret_cast<int32_t*>(buffer.data());
  buffer[vectors - 1] = buffer[vectors] = splat<int32_t>(INT32_MAX);
  for (uint32_t i = 0; i < count; ++i) words[i] = static_cast<uint32_t>((keys[i] - low) >> dropped) << index_bits | i;
  SortingNetwork::sort(buffer.data(), vectors);
  for (uint32_t i = 0; i < count; ++i) order[i] = words[i] & ((1 << index_bits) - 1);
  if (dropped == 0) return true;

  int64_t moves_left = 4 * int64_t{count};
  for (uint32_t first = 0; first < count && moves_left >= 0; first += width) {
    const Ints differences = (load(words + first) ^ load(words + first + 1)) >> index_bits;
    for_each_bit(bits_above(splat(0.5f), __builtin_convertvector(differences, Vector<float>)), [&](int lane) {
      for (uint32_t i = first + lane + 1; 0 < i && i < count && keys[order[i - 1]] > keys[order[i]];
           --i, --moves_left) {
        std::swap(order[i - 1], order[i]);
      }
    });
  }
  return moves_left >= 0;
}

// Makes passes only for the `bits` in which keys differ.
template <class Key>
void radix_order(const Key* keys, uint32_t count, Key low, int bits, uint32_t* order) {
  struct Item {
    Key key;
    uint32_t index;
  };
  const Buffer<Item> buffer(size_t{2} * count);
  Item *items = buffer.data(), *spare = items + count;
  for (uint32_t i = 0; i < count; ++i) items[i] = {keys[i] - low, i};
  constexpr int kWidestDigit = 11;  // its counters stay in the first-level cache
  const int passes = ceil_div(bits, std::clamp(bit_width(count), 7, kWidestDigit)), digit = ceil_div(bits, passes);
  const uint32_t mask = (1u << digit) - 1;
  uint32_t ends[1 << kWidestDigit];
  for (int shift = 0; shift < bits; shift += digit, std::swap(items, spare)) {
    const auto digit_of = [=](size_t i) { return static_cast<uint32_t>(items[i].key >> shift) & mask; };
    if (shift + digit < bits)
      counting_sort(count, ends, mask + 1, digit_of, [=](size_t i, uint32_t to) { spare[to] = items[i]; });
    else counting_sort(count, ends, mask + 1, digit_of, [=](size_t i, uint32_t to) { order[to] = items[i].index; });
  }
}

// Fills `order` with the indices of the unsigned `keys`, smallest first. Equal keys keep their order.
template <class Key>
void stable_order(const Key* keys, uint32_t count, uint32_t* order) {
  Key low = std::numeric_limits<Key>::max(), high = 0;
  for (uint32_t i = 0; i < count; ++i) low = lesser(low, keys[i]), high = greater(high, keys[i]);
  if (high <= low) return std::iota(order, order + count, 0);
  const int bits = bit_width(high - low);
  if (count > kNetworkUpTo || !network_order(keys, count, low, bits, order)) radix_order(keys, count, low, bits, order);
}

}  // namespace yolo::YOLO_ISA
