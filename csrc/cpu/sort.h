// A stable radix sort that spends passes only on the bits in which keys differ.
#pragma once

#include <algorithm>
#include <limits>

#include "simd.h"

namespace yolo::YOLO_ISA {

template <class Key>
struct Keyed {
  Key key;
  uint32_t index;
};

inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Turns counts into starting positions.
inline void exclusive_sum(uint32_t* counts, size_t size) {
  uint32_t total = 0;
  for (size_t i = 0; i < size; ++i) {
    const uint32_t count = counts[i];
    counts[i] = total;
    total += count;
  }
}

// Sorts `items` by ascending key, using `spare`, of the same length. Returns whichever holds the result.
template <class Key>
Keyed<Key>* radix_sort(Keyed<Key>* items, Keyed<Key>* spare, uint32_t count) {
  constexpr int kWidestDigit = 11;  // its counters stay in the first-level cache
  if (count < 2) return items;
  Key low = std::numeric_limits<Key>::max(), high = 0;
  for (uint32_t i = 0; i < count; ++i) low = std::min(low, items[i].key), high = std::max(high, items[i].key);
  const int bits = bit_width(high - low);
  if (bits == 0) return items;

  const int passes = ceil_div(bits, std::clamp(bit_width(count), 4, kWidestDigit)), digit = ceil_div(bits, passes);
  const uint32_t mask = (1u << digit) - 1;
  uint32_t next[1 << kWidestDigit];
  for (int shift = 0; shift < bits; shift += digit) {
    std::fill_n(next, mask + 1, 0);
    for (uint32_t i = 0; i < count; ++i) ++next[(items[i].key - low) >> shift & mask];
    exclusive_sum(next, mask + 1);
    for (uint32_t i = 0; i < count; ++i) {
      const Keyed<Key> item = items[i];
      spare[next[(item.key - low) >> shift & mask]++] = item;
    }
    std::swap(items, spare);
  }
  return items;
}

}  // namespace yolo::YOLO_ISA
