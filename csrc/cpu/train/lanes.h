// Vectors of channels, of which the last in a pixel may be partly empty, and the sharing of work between threads.
#pragma once

#include "../parallel.h"
#include "../simd.h"
#include "kernels.h"

namespace yolo::train::YOLO_ISA {

using namespace yolo::YOLO_ISA;
using Floats = Vector<float>;
constexpr int kWidth = kLanes<float>;

// Loads and stores the first `count` lanes, or all if there are fewer. The others load as 0.
class Lanes {
 public:
#if defined(__AVX512F__) && YOLO_VECTOR_BYTES == 64
  explicit Lanes(int count) : mask_(static_cast<__mmask16>((1u << lesser(count, kWidth)) - 1)) {}
  Floats get(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  void put(float* to, Floats values) const { _mm512_mask_storeu_ps(to, mask_, values); }

 private:
  __mmask16 mask_;
#elif defined(__AVX2__) && YOLO_VECTOR_BYTES == 32
  explicit Lanes(int count)
      : mask_(bit_cast<__m256i>(Vector<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < count)), whole_(count >= kWidth) {}
  Floats get(const float* from) const { return _mm256_maskload_ps(from, mask_); }
  void put(float* to, Floats values) const { whole_ ? store(to, values) : _mm256_maskstore_ps(to, mask_, values); }

 private:
  __m256i mask_;
  bool whole_;  // a masked store is slow on some processors
#else
  explicit Lanes(int count) : count_(count) {}
  Floats get(const float* from) const {
    if (count_ >= kWidth) return load(from);
    Floats values{};
    for (int lane = 0; lane < count_; ++lane) values[lane] = from[lane];
    return values;
  }
  void put(float* to, Floats values) const {
    if (count_ >= kWidth) return store(to, values);
    for (int lane = 0; lane < count_; ++lane) to[lane] = values[lane];
  }

 private:
  int count_;
#endif
};

// Asks for values that are wanted soon. The processor does not foresee these kernels' steps between pixels and
// channels.
YOLO_SHARED void prefetch(const float* near, int64_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(near) + ahead * sizeof(float)));
}

// The address of a pixel's channels. It also asks for the same channels of a pixel some way further on.
struct Walker {
  const Tensor tensor;
  const int64_t ahead = greater(1024 / tensor.channels, 8) * tensor.stride;

  YOLO_SHARED float* operator()(int64_t pixel, int channel) const {
    float* const place = tensor.pixel(pixel) + channel;
    prefetch(place, ahead);
    return place;
  }
};

inline int padded(int channels) { return ceil_div(channels, kWidth) * kWidth; }

// Cuts `count` items into `parts` runs, and calls task(part, begin, end) for each.
template <class Task>
void for_parts(int64_t count, int parts, int threads, Task task) {
  parallel_for(parts, threads, [&](int64_t part) { task(part, count * part / parts, count * (part + 1) / parts); });
}

// An array of sums for each part of a job, so that they can be added up in a fixed order.
class PartialSums {
 public:
  PartialSums(int parts, int64_t length)
      : parts_(parts), length_(ceil_div(length, 16) * 16), values_(parts * length_) {}

  float* cleared(int64_t part) const {
    return static_cast<float*>(memset(&values_[part * length_], 0, length_ * sizeof(float)));
  }
  double total(int64_t index) const {
    double sum = 0;
    for (int part = 0; part < parts_; ++part) sum += values_[part * length_ + index];
    return sum;
  }

 private:
  const int parts_;
  const int64_t length_;
  const Buffer<float> values_;
};

}  // namespace yolo::train::YOLO_ISA
