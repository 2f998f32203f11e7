// One instruction set's steps, for the bindings to choose from.
#include "int8.h"

namespace yolo::net::YOLO_ISA {
namespace {

void run_rows(const Step& step, const Memory& memory, int begin, int end) {
  switch (step.kind) {
    case Kind::gemm: return gemm_rows(step, memory, begin, end);
    case Kind::stem: return stem_rows(step, memory, begin, end);
    case Kind::depthwise: return depthwise_rows(step, memory, begin, end);
    default: return elementwise_rows(step, memory, begin, end);
  }
}

void run_task(const Step& step, Memory& memory, Split split, int task) {
  if (step.kind == Kind::winograd) return winograd_task(step, memory, split, task);
  (step.kind == Kind::gemm ? gemm_task : dense_task)(step, memory, split, task);
}

int64_t scratch_floats(const Step& step) {
  return step.kind == Kind::winograd ? winograd_scratch(step)
         : step.out.ring             ? step.out.offset + step.out.ring * step.out.row_stride
                                     : 0;
}

double spin(int64_t rounds) {
  constexpr int kSums = kRegisters == 32 ? 24 : 12;
  volatile float seed = 0.5f;
  const Floats<> factor = splat(seed);
  Floats<> sums[kSums];
  YOLO_UNROLL for (int i = 0; i < kSums; ++i) sums[i] = splat(seed);
  for (int64_t round = 0; round < rounds; ++round) {
    YOLO_UNROLL for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
  }
  YOLO_UNROLL for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
  for (int lane = 0; lane < kLanes; ++lane) seed = sums[0][lane];
  return 2.0 * kLanes * kSums * static_cast<double>(rounds);
}

}  // namespace

const StepKernels table{kLanes, kRegisters, has_int8, run_rows, run_task, scratch_floats, pack, spin};

}  // namespace yolo::net::YOLO_ISA
