// Lays a convolution's weights out in the order in which its kernel reads them.
#include <vector>

#include "toom_cook.h"

namespace yolo::net::YOLO_ISA {

// Makes the middle row and then the middle column of [3][3][width] the sum of all three; see `Mixture`.
static void to_stored_points(float* taps, int width) {
  const auto sum = [](float* first, int64_t step) {
    store(first + step, load(first) + load(first + step) + load(first + 2 * step));
  };
  for (int f = 0; f < width; f += kLanes) {
    for (int i = 0; i < 3; ++i) sum(taps + i * width + f, 3 * width);
    for (int i = 0; i < 3; ++i) sum(taps + 3 * i * width + f, width);
  }
}

// `kernel` is [filter][channel][tap], and each filter is multiplied by its `gain`, unless that is null.
// A panel is [tap][channel][filter], except in Winograd's two layouts.
void pack(const Step& step, const float* kernel, const float* gain, float* packed, int panel) {
  const int width = panel_width(step), taps = step.size * step.size;
  const int channels = step.kind == Kind::depthwise ? 1 : step.in.channels;
  const bool winograd = step.kind == Kind::winograd;
  const int chunk = step.chunk ? step.chunk : lesser(channels, greater(1, 256 / taps)),
            side = winograd ? tile_points(step.tile, step.stride_x) : 0;
  std::vector<float> turned(size_t{1} * chunk * taps * width);  // [channel][tap][filter]
  Mixture mixtures[kMostPoints];
  for (int i = 0; i < side; ++i) mixtures[i] = mixture_at(step.tile, step.stride_x, i);

  packed += panel * packed_depth(step) * width;
  const int filters = lesser(width, step.out.channels - panel * width);
  for (int first = 0; first < channels; first += chunk) {
    const int depth = lesser(chunk, channels - first);
    for (int f = 0; f < filters; ++f) {
      const float* from = kernel + (int64_t{panel * width + f} * channels + first) * taps;
      const float factor = gain ? gain[panel * width + f] : 1;
      if (gain)
        for (int i = 0; i < depth * taps; ++i) turned[i * width + f] = from[i] * factor;
      else
        for (int i = 0; i < depth * taps; ++i) memcpy(&turned[i * width + f], from + i, 4);  // bytes, in int8
    }
    for (int c = 0; c < depth; ++c) {
      float* const from = &turned[c * taps * width];
      const auto place = [&](int64_t tap) { return packed + (tap * channels + first + c) * width; };
      if (winograd && step.stride_x == 1) to_stored_points(from, width);
      if (step.chunk) {
        for (int tap = 0; tap < 9; ++tap)
          memcpy(packed + (first * int64_t{9} + tap * depth + c) * width, from + tap * width, 4 * width);
      } else if (winograd) {
        const auto mix = [&](int point, Floats<> a, Floats<> b, Floats<> last) {
          const Mixture mixture = mixtures[point];
          return mixture.only < 0    ? a + mixture.second * b + mixture.third * last
                 : mixture.only == 0 ? a
                 : mixture.only == 1 ? b
                                     : last;
        };
        for (int f = 0; f < width; f += kLanes) {
          for (int i = 0; i < side; ++i) {
            Floats<> row[3];
            for (int x = 0; x < 3; ++x) {
              row[x] = mix(i, load(from + x * width + f), load(from + (3 + x) * width + f),
                           load(from + (6 + x) * width + f));
            }
            for (int j = 0; j < side; ++j) store(place(i * side + j) + f, mix(j, row[0], row[1], row[2]));
          }
        }
      } else {
        for (int tap = 0; tap < taps; ++tap) memcpy(place(tap), from + tap * width, 4 * width);
      }
    }
  }
}

}  // namespace yolo::net::YOLO_ISA
