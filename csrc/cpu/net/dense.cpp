// [connected] and [local], in which each weight is used once. Memory sets their speed, so the weights stay as the
// file has them: [position][filter][input].
#include "vectors.h"

namespace yolo::net::YOLO_ISA {

void dense_task(const Step& step, const Memory& memory, Split split, int task) {
  constexpr int kTogether = 4;
  const int position = task / split.panels, filters = step.out.channels, depth = step.in.channels;
  const int begin = task % split.panels * panel_width(step), end = lesser(filters, begin + panel_width(step));
  const int y = position / step.out.width, x = position % step.out.width;
  const float* const in = memory.row(step.in, y) + x * step.in.pixel_stride;
  float* const out = memory.row(step.out, y) + x * step.out.pixel_stride;
  const int64_t first = int64_t{position} * filters;
  for (int filter = begin; filter < end; filter += kTogether) {
    const float* rows[kTogether];
    for (int r = 0; r < kTogether; ++r)
      rows[r] = memory.weights + step.weights + (first + lesser(filter + r, end - 1)) * depth;
    Floats<> sums[kTogether] = {};
    int k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      YOLO_UNROLL for (int r = 0; r < kTogether; ++r) sums[r] += load(in + k) * load(rows[r] + k);
    }
    for (int r = 0; r < lesser(kTogether, end - filter); ++r) {
      float sum = 0;
      for (int lane = 0; lane < kLanes; ++lane) sum += sums[r][lane];
      for (int rest = k; rest < depth; ++rest) sum += in[rest] * rows[r][rest];
      out[filter + r] =
          sum * memory.weights[step.scale + first + filter + r] + memory.weights[step.bias + first + filter + r];
    }
  }
  activate(step, out + begin, end - begin);
}

}  // namespace yolo::net::YOLO_ISA
