// What int8 needs of an instruction set. YOLO_INT8 is defined where the compiler may use VNNI, which it does
// only where it is told to, and so only once `has_int8` has allowed it.
#pragma once

#include "vectors.h"

#if defined(__AVX512VNNI__) && YOLO_VECTOR_BYTES == 64
#define YOLO_INT8(sum, a, b) _mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b))
#elif defined(__AVXVNNI__) && YOLO_VECTOR_BYTES == 32
#define YOLO_INT8(sum, a, b) _mm256_dpbusd_avx_epi32((__m256i)(sum), (__m256i)(a), (__m256i)(b))
#include <cpuid.h>
#endif

namespace yolo::net::YOLO_ISA {

inline bool has_int8() {
#if !defined(YOLO_INT8)
  return false;
#elif YOLO_VECTOR_BYTES == 64
  return __builtin_cpu_supports("avx512vnni");
#else
  unsigned features, unused;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features >> 4 & 1;  // AVX-VNNI
#endif
}

#ifdef YOLO_INT8
using Ints = IntsLike<Floats<>>;

// Each lane gains four products of an unsigned byte at `input` and a signed one of `weights`.
YOLO_SHARED Ints multiply_add(Ints sum, const float* input, Floats<> weights) {
  int32_t bytes;
  memcpy(&bytes, input, 4);
  return (Ints)YOLO_INT8(sum, bytes + Ints{}, weights);
}
#endif

// Scales and rounds values to -127..127, and stores them as bytes with 128 added.
YOLO_SHARED void quantize(const float* in, int count, float scale, uint8_t* out) {
  float bound = 127;
  asm("" : "+m"(bound));  // GCC compares and blends where it knows a bound
  for_channels(count, [&](int channel, auto lanes) YOLO_INLINE {
    using V = Floats<lanes>;
    const V level = clamp(load<lanes>(in + channel) * scale, splat<V>(-bound), splat<V>(bound)) + (0x1.8p23f + 128);
    const auto words = bit_cast<IntsLike<V>>(level);  // each with its level in the lowest byte
#ifdef YOLO_INT8
    if constexpr (lanes == 16)
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(out + channel),
                              _mm512_maskz_cvtepi32_epi8(-1, bit_cast<__m512i>(words)));
    if constexpr (lanes == 8) {
      const __m256i halves = _mm256_shuffle_epi8(bit_cast<__m256i>(words), _mm256_set1_epi32(0x0c080400));
      return _mm_storeu_si64(out + channel,
                             _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
    }
#endif
    for (int lane = 0; lane < lanes; ++lane) out[channel + lane] = static_cast<uint8_t>(words[lane]);
  });
}

}  // namespace yolo::net::YOLO_ISA
