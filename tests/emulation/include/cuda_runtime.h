// As much of CUDA as csrc/cuda uses, for a C++ compiler. runtime.cpp runs each thread as a fiber.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
  unsigned x;
  explicit dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrCooperativeLaunch };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
struct cudaFuncAttributes {};
using cudaStream_t = struct CUstream_st*;

namespace emulation {
cudaError_t call();
cudaError_t launch(const std::function<void()>& thread, dim3 blocks, dim3 threads, size_t shared_bytes, bool cooperative,
                   cudaStream_t stream);
// Waits for the whole warp, and returns what each lane gave.
const uint32_t* exchange(uint32_t mask, uint32_t value);
}  // namespace emulation

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return emulation::call();
}

template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 blocks, dim3 threads, void** arguments, size_t shared_bytes,
                             cudaStream_t stream, bool cooperative = false) {
  const auto thread = [&] { kernel(*static_cast<Arguments*>(arguments[0])); };
  return emulation::launch(thread, blocks, threads, shared_bytes, cooperative, stream);
}

template <class Arguments>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Arguments), dim3 blocks, dim3 threads, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, blocks, threads, arguments, shared_bytes, stream, true);
}

void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE());
void __nanosleep(unsigned nanoseconds);
inline void __threadfence() {}  // one fiber runs at a time, so memory is always in order

inline uint32_t __ballot_sync(uint32_t mask, bool vote) {
  const uint32_t* votes = emulation::exchange(mask, vote);
  uint32_t word = 0;
  for (int lane = 0; lane < 32; ++lane) word |= votes[lane] << lane;
  return word;
}

inline uint32_t __shfl_sync(uint32_t mask, uint32_t value, int lane) { return emulation::exchange(mask, value)[lane]; }
inline int __popc(uint32_t word) { return __builtin_popcount(word); }
inline int __ffs(uint32_t word) { return __builtin_ffs(static_cast<int>(word)); }

template <class T>
T atomicAdd(T* address, T value) {
  return (*address += value) - value;
}

template <class T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

template <class T>
void atomicMin(T* address, T value) {
  if (value < *address) *address = value;
}
