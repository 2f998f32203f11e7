// The blocks that work on one list of boxes. The same code serves one block and a whole GPU.
#pragma once

#include "device.cuh"

namespace yolo::gpu {

constexpr int kTeamThreads = 512;  // in each block

// Reads a counter that other threads have changed.
__device__ inline uint32_t peek(const uint32_t* counter) { return *static_cast<const volatile uint32_t*>(counter); }

class Team {
 public:
  // `*arrivals` starts at zero. A team of several blocks needs a cooperative launch.
  __device__ Team(uint32_t rank, uint32_t size, uint32_t* arrivals) : rank(rank), size(size), arrivals_(arrivals) {}

  __device__ uint32_t thread() const { return rank * kTeamThreads + threadIdx.x; }
  __device__ uint32_t threads() const { return size * kTeamThreads; }

  // Waits for every thread of the team, and makes what they wrote visible. It is the barrier of a cooperative grid,
  // for a part of one, so that the images of a batch do not wait for each other.
  __device__ void sync() {
    __syncthreads();
    if (size == 1) return;
    expected_ += size;
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(arrivals_, 1u);
      while (static_cast<int32_t>(peek(arrivals_) - expected_) < 0) __nanosleep(20);
      __threadfence();
    }
    __syncthreads();
  }

  const uint32_t rank, size;

 private:
  uint32_t* const arrivals_;
  uint32_t expected_ = 0;
};

}  // namespace yolo::gpu
