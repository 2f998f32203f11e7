// e^x from additions and multiplications alone, so that every processor and every vector width gives the same bits.
// It works in double precision: once rounded to float, the result is that of any good maths library too.
#pragma once

#include "portable.h"

namespace yolo {

// Real is double or a vector of doubles, and Bits the unsigned type of its size. NaN stays NaN.
template <class Bits = uint64_t, class Real>
YOLO_SHARED Real exponential(Real x) {
  x = lesser(Real{} + 709.0, greater(Real{} - 708.0, x));
  constexpr double kRounder = 0x1.8p52 + 1023;  // leaves the biased exponent in a sum's low bits
  const Real shifted = x * 0x1.71547652b82fep0 + kRounder, twos = shifted - kRounder;
  const Real r = (x - twos * 0x1.62e42feep-1) - twos * 0x1.a39ef35793c76p-33;  // ln 2 in two parts

  // Taylor's series to r^12, grouped to keep the chain of dependent operations short.
  const Real r2 = r * r, r4 = r2 * r2;
  const Real low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
  const Real middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  const Real high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600);
  const Real series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
  return series * bit_cast<Real>(bit_cast<Bits>(shifted) << 52);
}

template <class Bits = uint64_t, class Real>
YOLO_SHARED Real logistic(Real x) {
  return 1.0 / (1.0 + exponential<Bits>(-x));
}

YOLO_SHARED float logistic(float x) { return static_cast<float>(logistic(static_cast<double>(x))); }

// A value safely below every x whose logistic exceeds p (at most 1): a filter that costs one comparison.
YOLO_SHARED float logit_floor(float p) {
  const float lower = p * 0.99999f;
  // A float's bits, read as a fixed-point number, are at most its binary logarithm and within 0.09 of it.
  const float log2_odds = static_cast<float>(bit_cast<int32_t>(lower / (1 - lower))) * 0x1p-23f - 127;
  return lower > 1e-30f ? log2_odds * 0.6931472f - 1e-3f : -INFINITY;
}

}  // namespace yolo
