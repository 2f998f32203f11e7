// Darknet's activations, within a few units in the last place.
#include "vectors.h"

namespace yolo::net::YOLO_ISA {
namespace {

using V = Floats<>;

// Several vectors that go through each operation together. One alone would leave the processor waiting, since a
// formula is a long chain of dependent operations.
struct Batch {
  V of[kBatch];

  Batch() = default;
  YOLO_SHARED Batch(float value) { YOLO_UNROLL for (V& vector : of) vector = splat(value); }
};

template <class Function>
YOLO_SHARED Batch each(const Batch& a, const Batch& b, Function function) {
  Batch result;
  YOLO_UNROLL for (int i = 0; i < kBatch; ++i) result.of[i] = function(a.of[i], b.of[i]);
  return result;
}

#define YOLO_EACH(name, formula)                                            \
  YOLO_SHARED Batch name(const Batch& left, const Batch& right) {           \
    return each(left, right, [](V a, V b) YOLO_INLINE { return formula; }); \
  }
YOLO_EACH(operator+, a + b)
YOLO_EACH(operator-, a - b)
YOLO_EACH(operator*, a* b)
YOLO_EACH(operator/, a / b)
YOLO_EACH(least, lesser(a, b))
YOLO_EACH(most, greater(a, b))
YOLO_EACH(times_power_of_two, a* bit_cast<V>(bit_cast<yolo::YOLO_ISA::Vector<uint32_t>>(b) << 23))

// GCC compares and blends where a bound is a constant that it knows. NaN stays NaN.
struct Bounds {
  float low, high;

  YOLO_SHARED Bounds(float from, float to) : low(from), high(to) { asm("" : "+m"(low), "+m"(high)); }
  YOLO_SHARED Batch operator()(const Batch& x) const { return least(high, most(low, x)); }
};

// For x from -87 to 87.
YOLO_SHARED Batch exp(const Batch& x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in a sum's low bits
  const Batch shifted = x * 1.44269504f + kRounder, twos = shifted - kRounder;
  const Batch r = x - twos * 0.693147181f;
  // The minimax fit of e^r for |r| < ln 2 / 2, with a relative error of 1e-7.
  const Batch series =
      1.0f + r * (1.0f + r * (0.499992316f + r * (0.166671144f + r * (0.0418901483f + r * 0.00831254227f))));
  return times_power_of_two(series, shifted);
}

template <class Function>
YOLO_SHARED void apply(float* values, int64_t count, Function function) {
  Batch x;
  const int64_t rest = count % (kBatch * kLanes);
  float* const end = values + count - rest;
  float last[kBatch * kLanes];
  if (rest) memcpy(memset(last, 0, sizeof last), end, 4 * rest);
  for (; values < end + rest; values += kBatch * kLanes) {
    float* const place = values < end ? values : last;
    YOLO_UNROLL for (int i = 0; i < kBatch; ++i) x.of[i] = load(place + i * kLanes);
    x = function(x);
    YOLO_UNROLL for (int i = 0; i < kBatch; ++i) store(place + i * kLanes, x.of[i]);
  }
  if (rest) memcpy(end, last, 4 * rest);
}

}  // namespace

void activate(const Step& step, float* values, int64_t count) {
  const float slope = step.slope;
  const Bounds normal(-87, 87), squarable(-87, 20), unit(0, 1), six(0, 6), signed_unit(-1, 1), negative(-87, 0),
      positive(0, INFINITY);
  const auto logistic = [&](const Batch& x, const Batch& factor)
                            YOLO_INLINE { return factor / (1 + exp(normal(0 - x))); };
  const auto elu = [&](const Batch& x, float alpha)
                       YOLO_INLINE { return positive(x) + alpha * (exp(negative(x)) - 1); };
  const auto mish = [&](const Batch& x) YOLO_INLINE {
    const Batch e = exp(squarable(x)), n = e * (e + 2);  // tanh(ln(1 + e)) = n / (n + 2)
    return x * n / (n + 2);
  };
#define YOLO_CASE(name, formula) \
  case Activation::name: return apply(values, count, [&](const Batch& x) YOLO_INLINE { return formula; })
  switch (step.activation) {
    YOLO_CASE(leaky, most(x * slope, x));
    YOLO_CASE(logistic, logistic(x, 1));
    YOLO_CASE(swish, logistic(x, x));
    YOLO_CASE(mish, mish(x));
    YOLO_CASE(hard_mish, x * unit(0.5f * x + 1));
    YOLO_CASE(relu6, six(x));
    YOLO_CASE(hardtan, signed_unit(x));
    YOLO_CASE(tanh, logistic(2 * x, 2) - 1);
    YOLO_CASE(loggy, logistic(x, 2) - 1);
    YOLO_CASE(elu, elu(x, 1));
    YOLO_CASE(selu, 1.0507f * elu(x, 1.6732f));
    YOLO_CASE(gelu, logistic(1.59576912f * (x + 0.044715f * x * x * x), x));
  }
}

void activate_row(const Step& step, float* row, int channels) {
  const int64_t stride = step.out.pixel_stride;
  if (channels == stride) return activate(step, row, step.out.width * stride);
  for (int x = 0; x < step.out.width; ++x) activate(step, row + x * stride, channels);
}

}  // namespace yolo::net::YOLO_ISA
