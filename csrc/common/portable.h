// What lets one formula serve a CUDA thread, a CPU scalar and a CPU vector.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define YOLO_SHARED __host__ __device__ __forceinline__
#else
#define YOLO_SHARED inline __attribute__((always_inline))
#endif

namespace yolo {

// Both give `b` when either value is NaN, as the x86 instructions do.
template <class T>
YOLO_SHARED T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
YOLO_SHARED T greater(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class T>
YOLO_SHARED T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
YOLO_SHARED bool is_finite(T value) {
  return value - value == 0;
}

template <class To, class From>
YOLO_SHARED To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

}  // namespace yolo
