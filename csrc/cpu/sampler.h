// Bilinear sampling of a uint8 image, one output row at a time. It reads only the source rows that it needs.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels.h"
#include "simd.h"

namespace yolo::YOLO_ISA {

using Floats = Vector<float>;

// One row of floats for each channel, padded to whole vectors.
class Rows {
 public:
  Rows(int channels, int width)
      : channels(channels), width(width), padded(ceil_div(width, kLanes<float>) * kLanes<float>),
        values_(static_cast<size_t>(channels) * padded) {}

  float* operator[](int channel) const { return values_.data() + static_cast<size_t>(channel) * padded; }

  void fill(int channel, int begin, int end, float value) const {
    std::fill((*this)[channel] + begin, (*this)[channel] + end, value);
  }

  void write(const Canvas& canvas, int row, int left) const {
    float* out = canvas.data + row * canvas.row_stride + left * canvas.column_stride;
    if (channels == 3 && canvas.channel_stride == 1 && canvas.column_stride == 3) {
      return interleave((*this)[0], (*this)[1], (*this)[2], out);
    }
    for (int channel = 0; channel < channels; ++channel, out += canvas.channel_stride) {
      const float* values = (*this)[channel];
      if (canvas.column_stride == 1) std::copy_n(values, width, out);
      else for (int x = 0; x < width; ++x) out[x * canvas.column_stride] = values[x];
    }
  }

  const int channels, width, padded;

 private:
  // Which of three vectors' values, in two steps, make the part'th vector of the pixels: red and green, and then blue.
  template <int kPart, int... kLane>
  static Floats mixed(Floats red, Floats green, Floats blue, std::integer_sequence<int, kLane...>) {
    constexpr int n = kLanes<float>, at = kPart * n;
    const Floats two = shuffled<((at + kLane) / 3 + ((at + kLane) % 3 == 1 ? n : 0))...>(red, green);
    return shuffled<((at + kLane) % 3 == 2 ? (at + kLane) / 3 + n : kLane)...>(two, blue);
  }

  void interleave(const float* red, const float* green, const float* blue, float* out) const {
    constexpr int n = kLanes<float>;
    constexpr auto lanes = std::make_integer_sequence<int, n>();
    int64_t x = 0;
    for (const int64_t whole = width - n; x <= whole; x += n) {
      const Floats r = load(red + x), g = load(green + x), b = load(blue + x);
      store(out + 3 * x, mixed<0>(r, g, b, lanes));
      store(out + 3 * x + n, mixed<1>(r, g, b, lanes));
      store(out + 3 * x + 2 * n, mixed<2>(r, g, b, lanes));
    }
    for (; x < width; ++x) out[3 * x] = red[x], out[3 * x + 1] = green[x], out[3 * x + 2] = blue[x];
  }

  Buffer<float> values_;
};

class Sampler {
 public:
  // Output column x samples the image at `position(x)`, in source pixels.
  template <class Position>
  Sampler(const Image& image, int width, Position position)
      : image_(image), cache_{{image.channels, width}, {image.channels, width}}, offsets_(cache_[0].padded),
        weights_(cache_[0].padded) {
    for (int x = 0; x < cache_[0].padded; ++x) {
      const Tap tap = tap_at(position(x), image.size.width);
      offsets_[x] = int64_t{tap.first} * image.channels, weights_[x] = tap.weight;
    }
  }

  // Samples at height `position` into `out`, scaled to 0..1.
  void sample(float position, const Rows& out) {
    const Tap tap = tap_at(position, image_.size.height);
    const float *above = source_row(tap.first), *below = source_row(tap.second);
    float* const result = out[0];
    for (int64_t i = 0, count = int64_t{out.channels} * out.padded; i < count; i += kLanes<float>) {
      store(result + i, unit(blend(load(above + i), load(below + i), tap.weight)));
    }
  }

 private:
  using Words = Vector<int32_t>;

  // A source row resized to the output's width. Neighbours go to different caches, and serve again when enlarging.
  const float* source_row(int y) {
    const Rows& rows = cache_[y % 2];
    if (cached_[y % 2] != y) {
      cached_[y % 2] = y;
      const uint8_t* pixels = image_.data + int64_t{y} * image_.size.width * image_.channels;
      if (image_.channels != 3 || image_.size.width < 3) resize_any(pixels, rows);
      else resize_rgb(y + 1 < image_.size.height ? pixels : with_room(pixels), rows);
    }
    return rows[0];
  }

  // A copy of the last row that may be read a little past its end, as the others may.
  const uint8_t* with_room(const uint8_t* pixels) {
    last_row_.resize(size_t{3} * image_.size.width + 2);
    return std::copy_n(pixels, last_row_.size() - 2, last_row_.data()), last_row_.data();
  }

  // Eight bytes hold a pair of pixels and two bytes more. They are split into their low and their high words.
  template <int... kLane>
  static std::pair<Words, Words> pairs(const uint8_t* pixels, const int64_t* offsets,
                                       std::integer_sequence<int, kLane...>) {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    constexpr int half = kLanes<uint64_t>;
    Vector<uint64_t> left{}, right{};
    for (int i = 0; i < half; ++i)
      left[i] = eight_bytes(pixels + offsets[i]), right[i] = eight_bytes(pixels + offsets[half + i]);
    const Words a = bit_cast<Words>(left), b = bit_cast<Words>(right);
    return {shuffled<(2 * kLane)...>(a, b), shuffled<(2 * kLane + 1)...>(a, b)};
  }

  void resize_rgb(const uint8_t* pixels, const Rows& rows) const {
    const auto byte = [](Words words, int index) { return __builtin_convertvector(words >> 8 * index & 255, Floats); };
    float *const red = rows[0], *const green = rows[1], *const blue = rows[2];
    const int64_t* const offsets = offsets_.data();
    const float* const weights = weights_.data();
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(pixels) + size_t{6} * image_.size.width;
    for (int x = 0, padded = rows.padded; x < padded; x += kLanes<float>) {
      __builtin_prefetch(reinterpret_cast<void*>(ahead + offsets[x]));
      __builtin_prefetch(reinterpret_cast<void*>(ahead + offsets[x] + 64));
      const auto [low, high] = pairs(pixels, offsets + x, std::make_integer_sequence<int, kLanes<float>>());
      const Floats weight = load(weights + x);
      store(red + x, blend(byte(low, 0), byte(low, 3), weight));
      store(green + x, blend(byte(low, 1), byte(high, 0), weight));
      store(blue + x, blend(byte(low, 2), byte(high, 1), weight));
    }
  }

  void resize_any(const uint8_t* pixels, const Rows& rows) const {
    const int next = image_.size.width > 1 ? image_.channels : 0;
    for (int c = 0; c < image_.channels; ++c) {
      for (int x = 0; x < rows.padded; ++x) {
        rows[c][x] = blend<float>(pixels[offsets_[x] + c], pixels[offsets_[x] + c + next], weights_[x]);
      }
    }
  }

  static uint64_t eight_bytes(const uint8_t* bytes) {
    uint64_t result;
    memcpy(&result, bytes, sizeof result);
    return result;
  }

  const Image image_;
  const Rows cache_[2];
  int cached_[2] = {-1, -1};
  const Buffer<int64_t> offsets_;
  const Buffer<float> weights_;
  std::vector<uint8_t> last_row_;
};

}  // namespace yolo::YOLO_ISA
