// The host's side of a launch: checked calls, workspace, and records passed as arguments.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels.h"

namespace yolo::gpu {

inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA, ") + doing + ": " + cudaGetErrorString(status));
}

template <class T>
YOLO_SHARED T ceil_div(T value, int divisor) {
  return (value + divisor - 1) / divisor;
}

inline int multiprocessors() {
  int device = 0, count = 0;
  check(cudaGetDevice(&device), "finding the device");
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), "counting multiprocessors");
  return count;
}

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  bool cooperative = false;  // all blocks run at once, so they may wait for each other
};

template <class Arguments>
void launch(const char* doing, void (*kernel)(Arguments), Grid grid, Arguments arguments, Stream stream) {
  static_assert(sizeof(Arguments) <= 4096, "the most that every driver passes to a kernel");
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::length_error(std::string(doing) + ": the input is too large for one call");
  const dim3 blocks(static_cast<unsigned>(grid.blocks)), threads(grid.threads);
  const auto queue = static_cast<cudaStream_t>(stream);
  void* pointers[] = {&arguments};
  check(grid.cooperative ? cudaLaunchCooperativeKernel(kernel, blocks, threads, pointers, grid.shared_bytes, queue)
                         : cudaLaunchKernel(kernel, blocks, threads, pointers, grid.shared_bytes, queue),
        doing);
}

// Cuts arrays from one allocation.
class Arena {
 public:
  // `plan(arena)` is called twice: to measure, and then to hand out the memory.
  template <class Plan>
  static void carve(const Allocate& allocate, Plan plan) {
    Arena measured(0);
    plan(measured);
    Arena real(reinterpret_cast<uintptr_t>(allocate(measured.next_)));
    plan(real);
  }

  template <class T>
  T* take(int64_t count) {
    const uintptr_t start = ceil_div(next_, 16) * 16;
    next_ = start + count * sizeof(T);
    return reinterpret_cast<T*>(start);
  }

 private:
  explicit Arena(uintptr_t start) : next_(start) {}

  uintptr_t next_;
};

// The records of `count` images from `first` on, as a kernel argument.
template <class Record>
struct Page {
  static constexpr int kRoom = 3840 / sizeof(Record);

  int64_t first, count;
  const Record* on_device;
  Record listed[kRoom];

  __device__ Record operator[](int64_t index) const { return on_device ? on_device[index] : listed[index]; }
};

template <class Record, class Visit>
void for_each_page(Records<Record> records, int64_t count, Visit visit) {
  if (records.on_device) return visit(Page<Record>{0, count, static_cast<const Record*>(records.data), {}});
  for (int64_t first = 0; first < count; first += Page<Record>::kRoom) {
    Page<Record> page{first, lesser<int64_t>(count - first, Page<Record>::kRoom), nullptr, {}};
    memcpy(page.listed, static_cast<const char*>(records.data) + first * sizeof(Record), page.count * sizeof(Record));
    visit(page);
  }
}

}  // namespace yolo::gpu
