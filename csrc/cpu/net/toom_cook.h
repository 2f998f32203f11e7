// Winograd's minimal filtering along one axis, derived at compile time from its interpolation points.
#pragma once

#include "vectors.h"

namespace yolo::net::YOLO_ISA {

// The finite points, of which a tile takes as many as it needs; its last is at infinity. Opposite points share work.
constexpr double kPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};
constexpr int kMostPoints = tile_points(5, 2);

// The coefficient of x^power in the product of (x - point) over the first `count` points but those from `first` to
// `last`.
constexpr double coefficient(int count, int first, int last, int power) {
  double terms[8] = {1};
  for (int i = 0; i < count; ++i) {
    if (first <= i && i <= last) continue;
    for (int j = 7; j >= 0; --j) terms[j] = (j ? terms[j - 1] : 0) - kPoints[i] * terms[j];
  }
  return terms[power];
}

constexpr int finite_points(int tile, int stride) { return stride == 1 ? tile + 1 : tile; }

// Along each axis a kernel's taps (a, b, c) are stored as its values at three of the points, which then cost nothing:
// (a, a + b + c, c) at stride 1, and as they are at stride 2. Its value at any other is the first
// plus multiples of the second and the third.
struct Mixture {
  int only;  // the stored value that is taken as it is, or -1
  float second, third;
};

constexpr Mixture mixture_at(int tile, int stride, int point) {
  const int finite = finite_points(tile, stride);
  if (point == 0 || point >= finite) return {point == 0 ? 0 : point == finite ? 2 : 1, 0, 0};
  const double p = kPoints[point];
  if (stride == 2) return {-1, 0, static_cast<float>(p)};
  return p == 1 ? Mixture{1, 0, 0}
                : Mixture{-1, static_cast<float>(p / (1 - p)), static_cast<float>(-p)};  // over 1 - p
}

// What the product at a point adds to output `power`. Every constant factor is here, where it costs least.
constexpr double share(int count, int stride, int point, int power) {
  double result = stride == 1 && kPoints[point] != 1 ? 1 - kPoints[point] : 1;
  for (int i = 0; i < count; ++i) result /= i == point ? 1 : kPoints[point] - kPoints[i];
  for (int i = 0; i < power; ++i) result *= kPoints[point];
  return result;
}

// F(Tile, 3). At stride 2 the outer taps meet the even inputs, as F(Tile, 2), and the middle one the odd inputs
// directly.
template <int Tile, int Stride>
struct ToomCook {
  using V = Floats<>;
  static constexpr int kTile = Tile, kStride = Stride, kSide = tile_points(Tile, Stride);
  static constexpr int kFinite = finite_points(Tile, Stride), kPairs = (kFinite - 1) / 2;

  // The inputs from `Shift` on, weighted by the coefficients of the product without the points First to Last.
  template <int First, int Last, int Shift = 0>
  static YOLO_SHARED V weighted(const V* in) {
    constexpr int kDegree = kFinite - (First < kFinite ? Last - First + 1 : 0);
    V sum = in[(kDegree + Shift) * Stride];
    unrolled<kDegree>([&](auto power) YOLO_INLINE {
      constexpr float factor = coefficient(kFinite, First, Last, decltype(power)::value);
      if constexpr (factor != 0) sum += factor * in[(power + Shift) * Stride];
    });
    return sum;
  }

  static YOLO_SHARED void transform_input(const V* in, V* out) {
    out[0] = weighted<0, 0>(in);
    unrolled<kPairs>([&](auto pair) YOLO_INLINE {
      constexpr int i = 1 + 2 * decltype(pair)::value;
      constexpr float p = kPoints[i];
      const V high = weighted<i, i + 1, 1>(in), low = weighted<i, i + 1>(in);
      out[i] = high + p * low, out[i + 1] = high - p * low;
    });
    if constexpr (kFinite % 2 == 0) out[kFinite - 1] = weighted<kFinite - 1, kFinite - 1>(in);
    out[kFinite] = weighted<kFinite, kFinite>(in);
    if constexpr (Stride == 2) {
      YOLO_UNROLL for (int k = 0; k < Tile; ++k) out[kFinite + 1 + k] = in[2 * k + 1];
    }
  }

  static YOLO_SHARED void transform_output(const V* in, V* out) {
    V even[kPairs], odd[kPairs];
    unrolled<kPairs>([&](auto pair) YOLO_INLINE {
      constexpr int i = 1 + 2 * decltype(pair)::value;
      constexpr float ratio = share(kFinite, Stride, i + 1, 0) / share(kFinite, Stride, i, 0);
      even[pair] = in[i] + ratio * in[i + 1], odd[pair] = in[i] - ratio * in[i + 1];
    });
    unrolled<Tile>([&](auto output) YOLO_INLINE {
      constexpr int k = decltype(output)::value;
      V sum = splat(-0.0f);  // which the compiler knows to change nothing
      if constexpr (Stride == 2) sum += in[kFinite + 1 + k];
      if constexpr (k == Tile - 1) sum += in[kFinite];
      constexpr float first = share(kFinite, Stride, 0, k), single = share(kFinite, Stride, kFinite - 1, k);
      if constexpr (k == 0) sum += first * in[0];
      if constexpr (kFinite % 2 == 0) sum += single * in[kFinite - 1];
      unrolled<kPairs>([&](auto pair) YOLO_INLINE {
        constexpr float factor = share(kFinite, Stride, 1 + 2 * decltype(pair)::value, k);
        sum += factor * (k % 2 ? odd : even)[pair];
      });
      out[k] = sum;
    });
  }
};

}  // namespace yolo::net::YOLO_ISA
