// NMS of one list of boxes, in one kernel: a single block for up to a tile of them, and up to the whole GPU for more.
#include "suppress.cuh"

namespace yolo::gpu {
namespace {

template <class T>
struct Boxes {
  using Real = T;
  struct alignas(sizeof(T) == 4 ? 16 : 8) Entry {
    uint64_t group;
    decltype(rank_key(T{})) rank;
    uint32_t index;
  };

  AlignedBox<T>* boxes;
  Suppression<T> rule;

  __device__ uint64_t group(const Entry& entry) const { return entry.group; }
  __device__ AlignedBox<T> box(const Entry& entry) const { return boxes[entry.index]; }
};

template <class T>
struct NmsArguments {
  NmsJob job;
  Boxes<T> scene;
  Lists<typename Boxes<T>::Entry> list;
  Counters* counters;
  uint32_t* total;
};

// Lists the finite boxes, and copies them to where they can be read whole.
template <class T>
__device__ void gather(const Team& team, const NmsArguments<T>& arguments) {
  const NmsJob& job = arguments.job;
  const auto count = static_cast<uint32_t>(job.scores.shape[0]);
  const auto* class_ids = static_cast<const uint64_t*>(job.class_ids.data);
  for (uint32_t index = team.thread(); index - lane() < count; index += team.threads()) {
    typename Boxes<T>::Entry entry{};
    bool finite = false;
    if (index < count) {
      const AlignedBox<T> box = read_box<T>(job.boxes, index * job.boxes.strides[0], job.boxes.strides[1]);
      const T score = read<T>(job.scores, index * job.scores.strides[0]);
      arguments.scene.boxes[index] = box;
      entry = {class_ids ? class_ids[index * job.class_ids.strides[0]] : 0, rank_key(score), index};
      finite = is_finite(score) && is_finite(static_cast<const Box<T>&>(box));
    }
    const uint32_t place = claim(&arguments.counters->entries, finite);
    if (finite) arguments.list.entries[place] = entry;
  }
}

template <class T>
__global__ void __launch_bounds__(kTeamThreads, 1) nms_kernel(const __grid_constant__ NmsArguments<T> arguments) {
  Team team(blockIdx.x, gridDim.x, &arguments.counters->arrivals);
  gather(team, arguments);
  team.sync();
  auto list = arguments.list;
  const uint32_t total = lesser(rank_survivors(team, arguments.scene, list, arguments.counters), arguments.job.limit);
  for (uint32_t row = team.thread(); row < total; row += team.threads()) arguments.job.kept[row] = list.entries[row].index;
  if (team.thread() == 0) *arguments.total = total;
}

template <class T>
uint32_t nms_as(const NmsJob& job, const Allocate& allocate, Stream stream) {
  const auto count = static_cast<uint32_t>(job.scores.shape[0]);
  NmsArguments<T> arguments{job, {nullptr, {threshold_as<T>(job.threshold), static_cast<T>(job.beta)}}, {}, {}, {}};
  Arena::carve(allocate, [&](Arena& arena) {
    arguments.counters = arena.take<Counters>(1);
    arguments.total = arena.take<uint32_t>(1);
    arguments.scene.boxes = arena.take<AlignedBox<T>>(count);
    arguments.list = decltype(arguments.list)::take(arena, 1, count);
  });
  const auto queue = static_cast<cudaStream_t>(stream);
  const uint32_t blocks = team_size(count, multiprocessors());
  check(cudaMemsetAsync(arguments.counters, 0, sizeof(Counters), queue), "clearing the counters of nms");
  launch("launching nms", nms_kernel<T>, {blocks, kTeamThreads, sizeof(TeamMemory<Boxes<T>>), blocks > 1}, arguments, stream);
  uint32_t total = 0;
  check(cudaMemcpyAsync(&total, arguments.total, sizeof total, cudaMemcpyDeviceToHost, queue), "reading the count of nms");
  check(cudaStreamSynchronize(queue), "waiting for nms");
  return total;
}

}  // namespace

uint32_t nms(const NmsJob& job, const Allocate& allocate, Stream stream) {
  if (job.scores.shape[0] == 0) return 0;
  const bool wide = job.boxes.dtype == Dtype::kFloat64 || job.scores.dtype == Dtype::kFloat64;
  return wide ? nms_as<double>(job, allocate, stream) : nms_as<float>(job, allocate, stream);
}

}  // namespace yolo::gpu
