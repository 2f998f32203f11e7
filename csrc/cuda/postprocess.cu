// Threshold, decode and NMS for a batch in three launches, with nothing read back: reset, decode, select.
#include "candidates.cuh"

namespace yolo::gpu {
namespace {

constexpr int kResetThreads = 128;

struct ResetArguments {
  Page<Size> sizes;
  Thresholds thresholds;
  const Thresholds* thresholds_on_device;
  ImageState* images;
};

__global__ void __launch_bounds__(kResetThreads) reset_kernel(const __grid_constant__ ResetArguments arguments) {
  const int64_t index = int64_t{blockIdx.x} * kResetThreads + threadIdx.x;
  if (index >= arguments.sizes.count) return;
  const Thresholds thresholds = arguments.thresholds_on_device ? *arguments.thresholds_on_device : arguments.thresholds;
  arguments.images[arguments.sizes.first + index] = {{}, arguments.sizes[index], thresholds};
}

struct ImageScene {
  using Real = float;
  using Entry = Candidate;

  const AlignedBox<float>* boxes;
  Suppression<float> rule;
  int class_bits;
  uint32_t group_mask;

  __device__ uint64_t group(const Candidate& candidate) const { return candidate.index & group_mask; }
  __device__ AlignedBox<float> box(const Candidate& candidate) const { return boxes[candidate.index >> class_bits]; }
};

struct SelectArguments {
  Candidates candidates;
  float beta;
  bool agnostic, clip;
  uint32_t limit, blocks_per_image;
  Detections found;
};

// The host cannot know how many candidates an image has. So each is offered an equal share of the GPU, and the
// blocks that it does not need leave at once: usually all but one.
__global__ void __launch_bounds__(kTeamThreads, 1) select_kernel(const __grid_constant__ SelectArguments arguments) {
  const Candidates& candidates = arguments.candidates;
  const int64_t image = blockIdx.x / arguments.blocks_per_image;
  Counters* const counters = &candidates.images[image].counters;
  Team team(blockIdx.x % arguments.blocks_per_image, team_size(counters->entries, arguments.blocks_per_image),
            &counters->arrivals);
  if (team.rank >= team.size) return;

  const uint32_t class_mask = bits_below(candidates.class_bits);
  const Suppression<float> rule{candidates.images[image].thresholds.iou, arguments.beta};
  const ImageScene scene{candidates.boxes + image * candidates.boxes_per_image, rule, candidates.class_bits,
                         arguments.agnostic ? 0 : class_mask};
  Lists<Candidate> list = candidates.lists[image];
  const uint32_t total = lesser(rank_survivors(team, scene, list, counters), arguments.limit);

  const Detections& found = arguments.found;
  for (uint32_t row = team.thread(); row < total && row < found.rows; row += team.threads()) {
    const Candidate candidate = list.entries[row];
    const int64_t place = image * found.rows + row;
    static_cast<AlignedBox<float>*>(found.boxes)[place] = {candidates.frame(image).pixels(scene.box(candidate), arguments.clip)};
    found.scores[place] = candidate.score();
    found.class_ids[place] = candidate.index & class_mask;
  }
  if (team.thread() == 0) found.counts[image] = total;
}

Candidates make_room(const PostprocessJob& job, int64_t images, const Allocate& allocate) {
  Candidates room{nullptr, nullptr, {}, 0, 0, job.input_size, job.letterbox};
  int64_t capacity = 0;
  for (size_t i = 0; i < job.heads.size(); ++i) {
    const int64_t boxes = boxes_of(job.heads[i], job.inputs[i]);
    room.boxes_per_image += boxes;
    capacity += boxes * (job.best_class ? 1 : job.heads[i].candidates());
    while (1 << room.class_bits < job.heads[i].classes) ++room.class_bits;
    if (capacity > INT32_MAX || room.boxes_per_image << room.class_bits > UINT32_MAX) {
      throw std::length_error("the limit is 2,147,483,647 candidates in an image");
    }
  }
  Arena::carve(allocate, [&](Arena& arena) {
    room.images = arena.take<ImageState>(images);
    room.boxes = arena.take<AlignedBox<float>>(images * room.boxes_per_image);
    room.lists = Lists<Candidate>::take(arena, images, capacity);
  });
  return room;
}

}  // namespace

void postprocess(const PostprocessJob& job, const Allocate& allocate, Stream stream) {
  const int64_t images = job.inputs[0].shape[0];
  if (images == 0) return;
  const Candidates candidates = make_room(job, images, allocate);
  for_each_page(job.image_sizes, images, [&](const Page<Size>& sizes) {
    const Grid grid{ceil_div(sizes.count, kResetThreads), kResetThreads};
    launch("launching reset", reset_kernel, grid, {sizes, job.thresholds, job.thresholds_on_device, candidates.images}, stream);
  });
  decode(job, candidates, stream);

  const auto share = static_cast<uint32_t>(multiprocessors() / images);
  const uint32_t blocks = team_size(static_cast<uint32_t>(candidates.lists.capacity), share);
  launch("launching select", select_kernel, {images * blocks, kTeamThreads, sizeof(TeamMemory<ImageScene>), blocks > 1},
         {candidates, job.beta, job.agnostic, job.clip, job.limit, blocks, job.found}, stream);
}

void probe() {
  int device = 0, cooperative = 0;
  cudaFuncAttributes attributes;
  check(cudaGetDevice(&device), "finding the device");
  check(cudaFuncGetAttributes(&attributes, select_kernel), "loading a kernel");
  check(cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device), "asking about cooperative launches");
  if (!cooperative) throw std::runtime_error("this device has no cooperative launches");
}

}  // namespace yolo::gpu
