// Vectors as wide as the instruction set being compiled.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include <memory>
#include <utility>

#include "../common/box.h"

// The sanitizer run overrides the width, to try AVX-512's on any processor.
#ifndef YOLO_VECTOR_BYTES
#if defined(__AVX512F__)
#define YOLO_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define YOLO_VECTOR_BYTES 32
#else
#define YOLO_VECTOR_BYTES 16
#endif
#endif

namespace yolo::YOLO_ISA {

template <class T>
constexpr int kLanes = YOLO_VECTOR_BYTES / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));
};

template <class T, int Lanes = kLanes<T>>
using Vector = typename VectorOf<T, Lanes>::type;

template <class T>
YOLO_SHARED Vector<T> splat(T value) {
  return value - Vector<T>{};  // unlike adding zero, this changes no value and so costs nothing
}

template <class T>
YOLO_SHARED Box<Vector<T>> splat_box(const Box<T>& box) {
  return {splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)};
}

template <class T, int Lanes = kLanes<T>>
YOLO_SHARED Vector<T, Lanes> load(const T* from) {
  Vector<T, Lanes> result;
  memcpy(&result, from, sizeof result);
  return result;
}

template <class T, class V>
YOLO_SHARED void store(T* to, V vector) {
  memcpy(to, &vector, sizeof vector);
}

// The lanes of `a` and then of `b`, picked by number.
template <int... kPicks, class V>
YOLO_SHARED V shuffled(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kPicks...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kPicks...});
#endif
}

// Bit i is set where a[i] > b[i]. Vector extensions have no way to say this in one instruction.
template <class V>
YOLO_SHARED uint32_t bits_above(V a, V b) {
  [[maybe_unused]] constexpr bool single = sizeof(a[0]) == 4;
#if defined(__AVX512F__) && YOLO_VECTOR_BYTES == 64
  if constexpr (single) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
  else return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__) && YOLO_VECTOR_BYTES == 32
  if constexpr (single) return _mm256_movemask_ps(bit_cast<V>(a > b));
  else return _mm256_movemask_pd(bit_cast<V>(a > b));
#elif defined(__SSE2__) && YOLO_VECTOR_BYTES == 16
  if constexpr (single) return _mm_movemask_ps(bit_cast<V>(a > b));
  else return _mm_movemask_pd(bit_cast<V>(a > b));
#else
  const auto above = a > b;
  uint32_t bits = 0;
  for (unsigned lane = 0; lane < sizeof a / sizeof a[0]; ++lane) bits |= above[lane] & (1 << lane);
  return bits;
#endif
}

// Calls visit(i) for each set bit i, lowest first.
template <class Visit>
YOLO_SHARED void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

// Calls visit(i), in order, for each values[i * stride] that is above `floor`.
template <class Visit>
YOLO_SHARED void for_each_above(const float* values, int64_t stride, int count, float floor, Visit visit) {
  constexpr int lanes = kLanes<float>;
  for (int first = 0; first < count; first += 64) {
    const float* const run = values + first * stride;
    const int length = lesser(count - first, 64);
    uint64_t bits = 0;
    int i = 0;
    for (; stride == 1 && i + lanes <= length; i += lanes)
      bits |= uint64_t{bits_above(load(run + i), splat(floor))} << i;
    if (stride == 1 && i < length && first + length >= lanes) {  // a last vector, which overlaps the one before
      bits |= uint64_t{bits_above(load(run + length - lanes), splat(floor))} >> (i + lanes - length) << i;
      i = length;
    }
    for (; i + lanes <= length; i += lanes) {
      Vector<float> values{};
      for (int lane = 0; lane < lanes; ++lane) values[lane] = run[(i + lane) * stride];
      bits |= uint64_t{bits_above(values, splat(floor))} << i;
    }
    for (; i < length; ++i) bits |= uint64_t{run[i * stride] > floor} << i;
    for_each_bit(bits, [&](int bit) { visit(first + bit); });
  }
}

template <class Count>
constexpr Count ceil_div(Count count, int size) {
  return (count + size - 1) / size;
}

// An array of plain values that starts on a cache line and, unlike std::vector's, is not cleared. A short one lies
// within this object, since allocations would be a quarter of the work for a picture's few dozen boxes.
template <class T>
class Buffer {
 public:
  explicit Buffer(size_t count) : heap_(count * sizeof(T) > kInPlace ? new char[count * sizeof(T) + 63] : nullptr) {
    char* const bytes = heap_ ? heap_.get() : in_place_;
    data_ = reinterpret_cast<T*>(bytes + (-reinterpret_cast<uintptr_t>(bytes) & 63));
  }
  Buffer(const Buffer&) = delete;

  T* data() const { return data_; }
  T& operator[](size_t index) const { return data_[index]; }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kInPlace = 0;  // so that a step past the end is seen
#else
  static constexpr size_t kInPlace = 1024;
#endif
  mutable char in_place_[kInPlace + 63];
  std::unique_ptr<char[]> heap_;
  T* data_;
};

}  // namespace yolo::YOLO_ISA
