// Greedy non-maximum suppression by a team of blocks, in memory linear in the number of boxes.
//
// Entries are sorted by group (class) and rank, and cut into tiles. A block settles a tile in shared memory, but only
// once everything better in the same group is settled. So step 0 settles the groups that begin in each tile. A group
// that runs on into later tiles then takes one step for each: the boxes kept in the last step strike out what they
// overlap in all of its later tiles at once, and the next tile is settled. Every group advances in the same steps.
//
// A Scene has the types Real and Entry, which has a `rank` and a unique `index`; a `rule`; `group(entry)`; `box(entry)`.
#pragma once

#include "sort.cuh"

namespace yolo::gpu {

constexpr int kTile = 256, kChunks = kTile / kWarp;
static_assert(kTeamThreads == 2 * kTile, "two threads share each box's comparisons");

// All start at zero.
struct Counters {
  uint32_t entries, kept;
  uint32_t steps;  // after step 0
  uint32_t arrivals;
};

// Room for lists of up to `capacity` entries each.
template <class Entry>
struct Lists {
  Entry *entries, *spare;
  uint8_t* standing;  // by place in the sorted list: kept, or not yet struck out
  uint32_t* origins;  // by tile: the place where its first entry's group begins
  int64_t capacity;

  static Lists take(Arena& arena, int64_t lists, int64_t capacity) {
    return {arena.take<Entry>(lists * capacity), arena.take<Entry>(lists * capacity),
            arena.take<uint8_t>(lists * capacity), arena.take<uint32_t>(lists * ceil_div(capacity, kTile)), capacity};
  }

  __device__ Lists operator[](int64_t list) const {
    const int64_t first = list * capacity;
    return {entries + first, spare + first, standing + first, origins + list * ceil_div(capacity, kTile), capacity};
  }
};

// A team has a block for each tile, if there are that many.
YOLO_SHARED uint32_t team_size(uint32_t entries, uint32_t available) {
  return clamp(ceil_div(entries, kTile), 1u, greater(available, 1u));
}

// Sets of boxes are words of bits, one word for each chunk of 32.
template <class Real>
struct TileMemory {
  AlignedBox<Real> boxes[2 * kTile];  // the tile's own, then those of the tile that strikes it
  uint64_t groups[kTile];
  uint32_t in_play[2 * kChunks], struck[2 * kChunks], kept[kChunks];
  uint32_t threats[kChunks][kTile];  // by chunk and box: the better boxes that would suppress it if they were kept
};

template <class Scene>
union TeamMemory {
  SortMemory<typename Scene::Entry> sort;
  TileMemory<typename Scene::Real> tile;
};

template <class Scene>
class Suppressor {
  using Entry = typename Scene::Entry;
  using Real = typename Scene::Real;

 public:
  // `list.entries` holds `count` entries, sorted by group and rank.
  __device__ Suppressor(const Scene& scene, const Lists<Entry>& list, uint32_t count, Counters* counters)
      : scene_(scene), list_(list), count_(count), counters_(counters), memory_(shared<TileMemory<Real>>()) {}

  // Leaves the survivors in `list.spare`, in any order, and returns their number.
  __device__ uint32_t run(Team& team) const {
    for (uint32_t step = 0; step == 0 || step <= peek(&counters_->steps); ++step) {
      for (uint32_t tile = team.rank; tile < ceil_div(count_, kTile); tile += team.size) visit(tile, step);
      team.sync();
    }
    return peek(&counters_->kept);
  }

 private:
  __device__ void visit(uint32_t tile, uint32_t step) const {
    const uint32_t origin = step ? list_.origins[tile] : 0, last_step = tile - origin / kTile;
    if (step > last_step) return;

    const uint32_t first = tile * kTile, place = first + threadIdx.x;
    const bool mine = threadIdx.x < kTile && place < count_;
    Entry entry{};
    bool carried = false;  // whether its group began in an earlier tile
    if (mine) {
      entry = list_.entries[place];
      carried = tile > 0 && scene_.group(entry) == scene_.group(list_.entries[first - 1]);
      memory_.boxes[threadIdx.x] = scene_.box(entry), memory_.groups[threadIdx.x] = scene_.group(entry);
    }
    if (step == 0 && threadIdx.x == 0) find_origin(tile, scene_.group(entry), carried);

    const bool in_play = step == 0 ? mine && !carried : carried && list_.standing[place];
    bool standing = step == 0 ? in_play : withstands(in_play, origin, origin / kTile + step - 1);
    if (step == 0 || step == last_step) {
      standing = settle(standing);
      const uint32_t row = claim(&counters_->kept, standing);
      if (standing) list_.spare[row] = entry;
    }
    if (in_play) list_.standing[place] = standing;
    else if (step == 0 && carried) list_.standing[place] = true;
  }

  __device__ void find_origin(uint32_t tile, uint64_t group, bool carried) const {
    uint32_t origin = tile * kTile;
    if (carried) {
      origin = count_leading(list_.entries, origin, [&](const Entry& other) { return scene_.group(other) < group; });
      atomicMax(&counters_->steps, tile - origin / kTile);
    }
    list_.origins[tile] = origin;
  }

  // Whether this thread's box is in play and escapes those kept in tile `source`, from place `origin` on.
  __device__ bool withstands(bool in_play, uint32_t origin, uint32_t source) const {
    const uint32_t own = threadIdx.x % kTile, half = threadIdx.x / kTile, rival = source * kTile + own;
    const bool strikes = half == 1 && rival >= origin && list_.standing[rival];
    if (strikes) memory_.boxes[threadIdx.x] = scene_.box(list_.entries[rival]);
    publish(memory_.in_play, in_play || strikes);
    __syncthreads();

    bool struck = false;
    if (contains(memory_.in_play, own)) {
      for (int chunk = kChunks + half; chunk < 2 * kChunks && !struck; chunk += 2) {
        struck = threats(own, chunk, memory_.in_play[chunk], true);
      }
    }
    publish(memory_.struck, struck);
    __syncthreads();
    return in_play && !contains(memory_.struck, own) && !contains(memory_.struck, kTile + own);
  }

  // Whether this thread's box is kept, when only the boxes in play in this tile can suppress it.
  __device__ bool settle(bool in_play) const {
    publish(memory_.in_play, in_play);
    __syncthreads();

    const int own = threadIdx.x % kTile;
    if (contains(memory_.in_play, own)) {
      const uint64_t group = memory_.groups[own];
      const int begin = count_leading(memory_.groups, own, [&](uint64_t other) { return other < group; });
      for (int chunk = threadIdx.x / kTile; chunk <= own / kWarp; chunk += 2) {
        const uint32_t better = bits_below(own - chunk * kWarp) & ~bits_below(begin - chunk * kWarp);
        memory_.threats[chunk][own] = threats(own, chunk, memory_.in_play[chunk] & better, false);
      }
    }
    __syncthreads();
    if (threadIdx.x < kWarp) resolve();
    __syncthreads();
    return in_play && contains(memory_.kept, own);
  }

  // One warp decides a chunk at a time. A lane depends only on lower ones, so after n votes the first n lanes are
  // right, and a vote that changes nothing is the greedy answer. Two or three votes are usual.
  __device__ void resolve() const {
    uint32_t kept[kChunks];
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int own = chunk * kWarp + lane();
      bool standing = contains(memory_.in_play, own);
#pragma unroll
      for (int earlier = 0; earlier < chunk; ++earlier) standing &= !(memory_.threats[earlier][own] & kept[earlier]);
      const uint32_t threats = memory_.threats[chunk][own];
      uint32_t before = 0, now = __ballot_sync(kAllLanes, standing);
      while (now != before) before = now, now = __ballot_sync(kAllLanes, standing && !(threats & before));
      kept[chunk] = now;
      if (lane() == 0) memory_.kept[chunk] = now;
    }
  }

  // Those of `rivals`, in one chunk, that suppress box `own`; or just the first of them.
  __device__ uint32_t threats(int own, int chunk, uint32_t rivals, bool just_one) const {
    const AlignedBox<Real> box = memory_.boxes[own], *others = memory_.boxes + chunk * kWarp;
    // A pass with no branch weeds out most pairs. Below zero, even boxes that do not touch suppress each other.
    if (__popc(rivals) > 2 && scene_.rule.threshold >= 0) {
      uint32_t touching = 0;
#pragma unroll
      for (int i = 0; i < kWarp; ++i) {
        const AlignedBox<Real> other = others[i];
        if (touch(box, other)) touching |= 1u << i;
      }
      rivals &= touching;
    }
    uint32_t found = 0;
    for (; rivals && !(just_one && found); rivals &= rivals - 1) {
      const int i = __ffs(rivals) - 1;
      const AlignedBox<Real> other = others[i];
      if (scene_.rule.holds(other, box)) found |= 1u << i;
    }
    return found;
  }

  // Writes each thread's answer as bit threadIdx.x of `set`.
  __device__ static void publish(uint32_t* set, bool member) {
    const uint32_t word = __ballot_sync(kAllLanes, member);
    if (lane() == 0) set[threadIdx.x / kWarp] = word;
  }

  __device__ static bool contains(const uint32_t* set, uint32_t index) { return set[index / kWarp] >> index % kWarp & 1; }

  const Scene& scene_;
  const Lists<Entry>& list_;
  const uint32_t count_;
  Counters* const counters_;
  TileMemory<Real>& memory_;
};

// Turns `list.entries`, in any order, into the survivors, best first, and returns their number.
template <class Scene>
__device__ uint32_t rank_survivors(Team& team, const Scene& scene, Lists<typename Scene::Entry>& list,
                                   Counters* counters) {
  using Entry = typename Scene::Entry;
  uint32_t count = peek(&counters->entries);
  // A loop, so that the sort is compiled once: it runs by group before suppression, and by rank alone after it.
  for (bool by_group = scene.rule.threshold < 1;; by_group = false) {
    sort(team, list.entries, list.spare, count, [&](const Entry& a, const Entry& b) {
      if (by_group && scene.group(a) != scene.group(b)) return scene.group(a) < scene.group(b);
      return a.rank != b.rank ? a.rank < b.rank : a.index < b.index;
    });
    if (!by_group) return count;
    count = Suppressor<Scene>(scene, list, count, counters).run(team);
    exchange(list.entries, list.spare);
  }
}

}  // namespace yolo::gpu
