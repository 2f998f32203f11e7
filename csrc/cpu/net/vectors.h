// Vectors of floats, and loops over them that the compiler unrolls.
#pragma once

#include <utility>

#include "../simd.h"
#include "step.h"

#define YOLO_INLINE __attribute__((always_inline))
#define YOLO_UNROLL _Pragma("GCC unroll 32")

namespace yolo::net::YOLO_ISA {

constexpr int kLanes = yolo::YOLO_ISA::kLanes<float>;
constexpr int kLine = 16;  // floats in a cache line
#if defined(__aarch64__) || YOLO_VECTOR_BYTES == 64
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <int Lanes = kLanes>
using Floats = yolo::YOLO_ISA::Vector<float, Lanes>;
template <class V>
using IntsLike = yolo::YOLO_ISA::Vector<int32_t, sizeof(V) / 4>;

template <int Lanes = kLanes>
YOLO_SHARED Floats<Lanes> load(const float* from) {
  typedef float Unaligned __attribute__((vector_size(4 * Lanes), aligned(4)));
  return *reinterpret_cast<const Unaligned*>(from);
}

// Unlike memcpy, this tells the compiler that only floats change, so that it keeps pointers and sizes in registers.
template <class V>
YOLO_SHARED void store(float* to, V vector) {
  typedef float Unaligned __attribute__((vector_size(sizeof(V)), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = vector;
}

template <class V = Floats<>>
YOLO_SHARED V splat(float value) {
  return value - V{};
}

template <class V>
YOLO_SHARED V leaky(V x, float slope) {
  return greater(x * slope, x);
}

template <int Value>
using Constant = std::integral_constant<int, Value>;

template <class Body, int... Index>
YOLO_SHARED void unrolled(Body body, std::integer_sequence<int, Index...>) {
  (body(Constant<Index>{}), ...);
}

// Calls body(Constant<0>) to body(Constant<Count - 1>).
template <int Count, class Body>
YOLO_SHARED void unrolled(Body body) {
  unrolled(body, std::make_integer_sequence<int, Count>{});
}

// Calls body(channel, Constant<lanes>) with vectors that cover exactly `channels` values.
template <class Body>
YOLO_SHARED void for_channels(int channels, Body body) {
  int channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) body(channel, Constant<kLanes>{});
  if constexpr (kLanes > 4) {
    for (; channel + 4 <= channels; channel += 4) body(channel, Constant<4>{});
  }
  for (; channel < channels; ++channel) body(channel, Constant<1>{});
}

// Calls body(Constant<lanes>) for a convolution's lanes: 4, 8 or all.
template <class Body>
YOLO_SHARED void with_lanes(int lanes, Body body) {
  if constexpr (kLanes > 4) {
    if (lanes == 4) return body(Constant<4>{});
  }
  if constexpr (kLanes > 8) {
    if (lanes == 8) return body(Constant<8>{});
  }
  body(Constant<kLanes>{});
}

// The address need not be valid.
YOLO_SHARED void prefetch(const float* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + 4 * offset));
}

// Fetches weights that are needed next, a little in each round of a kernel, while the arithmetic goes on.
struct Prefetcher {
  uintptr_t address, step;

  Prefetcher(const float* start, int64_t floats, int64_t rounds)
      : address(reinterpret_cast<uintptr_t>(start)), step(lesser<int64_t>(divide_up(4 * floats, rounds), 64)) {}

  YOLO_SHARED void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

constexpr int kBatch = 4;  // the vectors that `activate` works on together

// How a convolution's kernel ends. It applies `leaky` in registers, and leaves other activations to `activate`.
struct Epilogue {
  bool fused;
  float slope;

  explicit Epilogue(const Step& step) : fused(step.activation == Activation::leaky), slope(fused ? step.slope : 1) {}

  template <class V, int Count>
  YOLO_SHARED void activate(const Step& step, V (&sums)[Count]) const {
    if (fused) {
      YOLO_UNROLL for (V& sum : sums) sum = leaky(sum, slope);
      return;
    }
    constexpr int kWidth = sizeof(V) / 4, kFloats = round_up(Count * kWidth, kBatch * kLanes);
    alignas(64) float values[kFloats];
    YOLO_UNROLL for (int i = 0; i < Count; ++i) store(values + i * kWidth, sums[i]);
    for (int i = Count * kWidth; i < kFloats; i += kWidth) store(values + i, V{});
    YOLO_ISA::activate(step, values, kFloats);
    YOLO_UNROLL for (int i = 0; i < Count; ++i) sums[i] = load<kWidth>(values + i * kWidth);
  }
};

}  // namespace yolo::net::YOLO_ISA
