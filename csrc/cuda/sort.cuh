// A merge sort in which every item finds its own place by binary search. No two items may be equal, so the result
// does not depend on the order in which they arrived. Its length need only be known on the device.
#pragma once

#include "team.cuh"

namespace yolo::gpu {

// How many of the leading items satisfy `holds`, given that no later one does.
template <class Item, class Predicate>
__device__ uint32_t count_leading(const Item* items, uint32_t count, Predicate holds) {
  uint32_t low = 0;
  while (low < count) {
    const uint32_t middle = (low + count) / 2;
    const Item item = items[middle];
    if (holds(item)) low = middle + 1;
    else count = middle;
  }
  return low;
}

// Where `item`, now at `place`, goes when sorted runs of `width`, a power of two, are merged in pairs.
template <class Item, class Before>
__device__ uint32_t merged_place(const Item* items, uint32_t count, uint32_t width, uint32_t place, const Item& item,
                                 Before before) {
  const uint32_t other = lesser((place ^ width) & ~(width - 1), count);
  const auto precedes = [&](const Item& rival) { return before(rival, item); };
  return (place & ~width) + count_leading(items + other, lesser(width, count - other), precedes);
}

template <class Item>
struct SortMemory {
  Item sides[2][kTeamThreads];  // one is written while the other may still be read
};

// Sorts up to one item for each thread of a block, in place.
template <class Item, class Before>
__device__ void sort_run(Item* items, uint32_t count, Before before) {
  const bool mine = threadIdx.x < count;
  const Item item = mine ? items[threadIdx.x] : Item{};
  uint32_t place = threadIdx.x;
  for (uint32_t width = 1, side = 0; width < count; width *= 2, side ^= 1) {
    Item* const run = shared<SortMemory<Item>>().sides[side];
    if (mine) run[place] = item;
    __syncthreads();
    if (mine) place = merged_place(run, count, width, place, item, before);
  }
  if (mine) items[place] = item;
  __syncthreads();
}

template <class T>
__device__ void exchange(T& a, T& b) {
  const T first = a;
  a = b, b = first;
}

// Leaves the result in `items`, having perhaps exchanged it with `spare`, and the team in step.
template <class Item, class Before>
__device__ void sort(Team& team, Item*& items, Item*& spare, uint32_t count, Before before) {
  for (uint32_t first = team.rank * kTeamThreads; first < count; first += team.threads()) {
    sort_run(items + first, lesser<uint32_t>(kTeamThreads, count - first), before);
  }
  team.sync();
  for (uint32_t width = kTeamThreads; width < count; width *= 2) {
    for (uint32_t place = team.thread(); place < count; place += team.threads()) {
      const Item item = items[place];
      spare[merged_place(items, count, width, place, item, before)] = item;
    }
    exchange(items, spare);
    team.sync();
  }
}

}  // namespace yolo::gpu
