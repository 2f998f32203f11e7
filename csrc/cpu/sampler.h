// Bilinear sampling of a uint8 image, one output row at a time. It reads only the source rows that it needs.
#pragma once

#include <algorithm>

#include "kernels.h"
#include "simd.h"

namespace yolo::YOLO_ISA {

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
  void interleave(const float* red, const float* green, const float* blue, float* __restrict out) const {
    for (int64_t x = 0; x < width; ++x) out[3 * x] = red[x], out[3 * x + 1] = green[x], out[3 * x + 2] = blue[x];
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
  // A source row resized to the output's width. Neighbours go to different caches, and serve again when enlarging.
  const float* source_row(int y) {
    const Rows& rows = cache_[y % 2];
    if (cached_[y % 2] != y) {
      cached_[y % 2] = y;
      const uint8_t* pixels = image_.data + int64_t{y} * image_.size.width * image_.channels;
      if (image_.channels == 3 && image_.size.width > 1) resize_rgb(pixels, rows);
      else resize_any(pixels, rows);
    }
    return rows[0];
  }

  // Two words hold a pair of pixels: bytes 0 to 3, and bytes 2 to 5.
  void resize_rgb(const uint8_t* pixels, const Rows& rows) const {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    const auto byte = [](Vector<int32_t> words, int index) {
      return __builtin_convertvector(words >> 8 * index & 255, Vector<float>);
    };
    float* const out[3] = {rows[0], rows[1], rows[2]};
    const int64_t* const offsets = offsets_.data();
    for (int x = 0, padded = rows.padded; x < padded; x += kLanes<float>) {
      Vector<int32_t> first{}, second{};
      for (int lane = 0; lane < kLanes<float>; ++lane) {
        first[lane] = word(pixels + offsets[x + lane]), second[lane] = word(pixels + offsets[x + lane] + 2);
      }
      const Vector<float> weight = load(&weights_[x]);
      for (int c = 0; c < 3; ++c) store(out[c] + x, blend(byte(first, c), byte(second, c + 1), weight));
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

  static int32_t word(const uint8_t* bytes) {
    int32_t result;
    memcpy(&result, bytes, sizeof result);
    return result;
  }

  const Image image_;
  const Rows cache_[2];
  int cached_[2] = {-1, -1};
  const Buffer<int64_t> offsets_;
  const Buffer<float> weights_;
};

}  // namespace yolo::YOLO_ISA
