// Darknet's activations, within a few units in the last place.
#include "vectors.h"

namespace yolo::net::YOLO_ISA {
namespace {

// e^x for x held to -87..high, where the result is a normal float. NaN stays NaN.
template <class V>
YOLO_SHARED V exp(V x, float high = 87) {
  x = lesser(splat<V>(high), greater(splat<V>(-87), x));
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in a sum's low bits
  const V shifted = x * 1.44269504f + kRounder, twos = shifted - kRounder;
  const V r = (x - twos * 0.693359375f) + twos * 2.12194440e-4f;  // ln 2 in two parts
  // The minimax fit of e^r for |r| < ln 2 / 2, with a relative error of 1e-7.
  const V series = 1.0f + r * (1.0f + r * (0.499992316f + r * (0.166671144f + r * (0.0418901483f + r * 0.00831254227f))));
  using Bits = yolo::YOLO_ISA::Vector<uint32_t, sizeof(V) / 4>;
  return series * bit_cast<V>(bit_cast<Bits>(shifted) << 23);
}

template <class V>
YOLO_SHARED V between(V x, float low, float high) {
  return lesser(splat<V>(high), greater(splat<V>(low), x));
}

template <class V>
YOLO_SHARED V mish(V x) {
  const V e = exp(x, 20), n = e * (e + 2.0f);  // tanh(ln(1 + e)) = n / (n + 2)
  return x * (n / (n + 2.0f));
}

template <class V>
YOLO_SHARED V tanh(V x) {
  return 2.0f / (1.0f + exp(-2.0f * x)) - 1.0f;
}

template <class V>
YOLO_SHARED V elu(V x, float alpha) {
  return x > 0 ? x : alpha * (exp(x) - 1.0f);
}

}  // namespace

void activate(const Step& step, float* values, const float* residual, int64_t pixels, int channels) {
  const int64_t stride = step.out.pixel_stride, other = step.other.pixel_stride;
  if (channels == stride && (!residual || channels == other) && pixels * channels <= INT32_MAX) channels *= pixels, pixels = 1;
  const auto apply = [=](auto function) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for_channels(channels, [&](int channel, auto lanes) YOLO_INLINE {
        float* const place = values + pixel * stride + channel;
        const auto result = function(load<lanes>(place));
        store(place, residual ? result + load<lanes>(residual + pixel * other + channel) : result);
      });
    }
  };
#define YOLO_CASE(name, formula) \
  case Activation::name: return apply([=](auto x) YOLO_INLINE { return formula; })
  const float slope = step.slope;
  switch (step.activation) {
    YOLO_CASE(leaky, leaky(x, slope));
    YOLO_CASE(logistic, 1.0f / (1.0f + exp(-x)));
    YOLO_CASE(swish, x / (1.0f + exp(-x)));
    YOLO_CASE(mish, mish(x));
    YOLO_CASE(hard_mish, x * between(0.5f * x + 1.0f, 0, 1));
    YOLO_CASE(relu6, between(x, 0, 6));
    YOLO_CASE(hardtan, between(x, -1, 1));
    YOLO_CASE(tanh, tanh(x));
    YOLO_CASE(loggy, tanh(0.5f * x));
    YOLO_CASE(elu, elu(x, 1));
    YOLO_CASE(selu, 1.0507f * elu(x, 1.6732f));
    YOLO_CASE(gelu, 0.5f * x * (1.0f + tanh(0.79788456f * (x + 0.044715f * x * x * x))));
  }
}

}  // namespace yolo::net::YOLO_ISA
