// Dropout whose mask is a hash of the seed and the position. The backward pass is the same call, and stores no mask.
#include "lanes.h"

namespace yolo::train::YOLO_ISA {
namespace {

using Words = Vector<uint32_t>;

// MurmurHash3's finaliser.
Words mixed(Words bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

}  // namespace

void dropout(const Tensor& from, const Tensor& to, float probability, uint64_t seed, int threads) {
  const auto floor = static_cast<uint32_t>(probability * 4294967295.0);
  const float gain = probability < 1 ? 1 / (1 - probability) : 0;
  for_parts(from.pixels(), threads, threads, [=](int64_t, int64_t pixel, int64_t end) {
    const Walker from_at{from}, to_at{to};
    Words places{};
    for (int lane = 0; lane < kWidth; ++lane) places[lane] = static_cast<uint32_t>(seed) + lane;
    for (; pixel < end; ++pixel) {
      for (int c = 0; c < from.channels; c += kWidth) {
        const Lanes lanes(from.channels - c);
        const Words bits = mixed((places + static_cast<uint32_t>(pixel * from.channels + c)) * 0x9e3779b9u ^
                                 static_cast<uint32_t>(seed >> 32));
        lanes.put(to_at(pixel, c), bits >= floor ? lanes.get(from_at(pixel, c)) * gain : Floats{});
      }
    }
  });
}

}  // namespace yolo::train::YOLO_ISA
