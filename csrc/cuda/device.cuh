// What every kernel uses. Grids and blocks are one-dimensional, and a block is whole warps.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "launch.cuh"

namespace yolo::gpu {

constexpr int kWarp = 32;
constexpr uint32_t kAllLanes = 0xffffffffu;

extern __shared__ __align__(16) unsigned char shared_memory[];

// The block's shared memory, of which its launch asked for at least sizeof(T).
template <class T>
__device__ T& shared() {
  return *reinterpret_cast<T*>(shared_memory);
}

__device__ inline uint32_t lane() { return threadIdx.x % kWarp; }

// A word with the bits below `count` set, for any count.
__device__ inline uint32_t bits_below(int count) { return count >= kWarp ? kAllLanes : (1u << greater(count, 0)) - 1; }

// The next free place in a list of `*length` items, for each lane that wants one. The whole warp must call it.
// Places differ from run to run, so whatever reads the list sorts it or does not care.
__device__ inline uint32_t claim(uint32_t* length, bool wanted) {
  const uint32_t wanting = __ballot_sync(kAllLanes, wanted);
  if (wanting == 0) return 0;
  const uint32_t first = lane() == 0 ? atomicAdd(length, static_cast<uint32_t>(__popc(wanting))) : 0;
  return __shfl_sync(kAllLanes, first, 0) + __popc(wanting & bits_below(lane()));
}

// A box that is loaded and stored 16 bytes at a time.
template <class T>
struct alignas(16) AlignedBox : Box<T> {};

// Boxes that do not touch have an IoU of 0, which this finds with no division. It has no branch either.
template <class T>
__device__ bool touch(const Box<T>& a, const Box<T>& b) {
  return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2);
}

// Box operations read each value once and then use it many times, so a switch serves in place of a kernel per type.
template <class T>
__device__ T read(const Tensor& tensor, int64_t offset) {
  switch (tensor.dtype) {
    case Dtype::kFloat32: return static_cast<const float*>(tensor.data)[offset];
    case Dtype::kFloat16: return static_cast<float>(static_cast<const __half*>(tensor.data)[offset]);
    case Dtype::kBFloat16: return static_cast<float>(static_cast<const __nv_bfloat16*>(tensor.data)[offset]);
    default: return static_cast<T>(static_cast<const double*>(tensor.data)[offset]);
  }
}

template <class T>
__device__ AlignedBox<T> read_box(const Tensor& tensor, int64_t offset, int64_t step) {
  return {{read<T>(tensor, offset), read<T>(tensor, offset + step), read<T>(tensor, offset + 2 * step),
           read<T>(tensor, offset + 3 * step)}};
}

}  // namespace yolo::gpu
