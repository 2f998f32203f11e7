// Runs CUDA kernels on one CPU thread, with a fiber for each CUDA thread.
//
// The schedule is hostile on purpose. A thread chosen at random runs until it must wait, and a block runs until it must
// wait for another. Shared memory starts as rubbish. What would hang a GPU, or is undefined on one, fails the launch.
// This file is compiled without sanitizers, which must not see the stacks change.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#ifdef EMULATION_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

constexpr size_t kSharedLimit = 48 << 10, kStackBytes = 64 << 10;

dim3 threadIdx, blockIdx, gridDim;

namespace yolo::gpu {
alignas(16) unsigned char shared_memory[kSharedLimit];
}

// Mirrors Controls in __init__.py.
struct Controls {
  int64_t multiprocessors;
  int64_t failing_call;  // the value of `calls` at which one fails
  int64_t removed_line;  // a __syncthreads to ignore
  char removed_file[64];
  int64_t stream;  // the only one on which work may be queued
  int64_t calls, launches, waits, team_waits;
};

extern "C" {
__attribute__((visibility("default"))) Controls emulation_controls;
}

namespace emulation {
namespace {

Controls& controls = emulation_controls;
std::minstd_rand dice;
std::string failure;

// swapcontext makes a system call each time, so it only starts a fiber, and these jumps do the rest.
using Context = void* [5];
#define OPAQUE __attribute__((noinline, noipa))  // callers must assume that any register or memory may change

OPAQUE void jump(Context to) { __builtin_longjmp(to, 1); }

OPAQUE void pass(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

struct Warp {
  std::array<uint32_t, 32> values[2];  // a fast lane fills one while a slow lane still reads the other
  unsigned round = 0, arrived = 0;
};

struct Block {
  unsigned index, unfinished, at_barrier = 0;
  int barrier_line = 0;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<unsigned> ready, sleeping;
  std::vector<Warp> warps;
  std::vector<unsigned char> shared;
};

Context scheduler;
Block* block;
Fiber* starting;
const std::function<void()>* kernel;
std::vector<std::unique_ptr<Fiber>> idle;

void wait() { pass(block->fibers[threadIdx.x]->context, scheduler); }

void fail(const char* why) {
  failure = why;
  wait();
}

void serve() {
  Fiber* const self = starting;
  while (true) {
    pass(self->context, scheduler);
    (*kernel)();
    --block->unfinished;
  }
}

OPAQUE void start(Fiber* fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = fiber->stack.get(), context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, serve, 0);
  starting = fiber;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

Block make_block(unsigned index, unsigned threads, size_t shared_bytes) {
  Block made{index, threads};
  while (idle.size() < threads) start(idle.emplace_back(new Fiber).get());
  made.fibers.assign(std::make_move_iterator(idle.end() - threads), std::make_move_iterator(idle.end()));
  idle.resize(idle.size() - threads);
  made.ready.resize(threads), made.warps.resize(threads / 32);
  std::iota(made.ready.begin(), made.ready.end(), 0);
  made.shared.assign(shared_bytes, static_cast<unsigned char>(dice() | 1));
  return made;
}

// Runs a block until it ends or sleeps.
void advance(Block& current) {
  block = &current, blockIdx.x = current.index;
  std::copy(current.shared.begin(), current.shared.end(), yolo::gpu::shared_memory);
  current.ready.insert(current.ready.end(), current.sleeping.begin(), current.sleeping.end());
  current.sleeping.clear();
  while (!current.ready.empty() && failure.empty()) {
    // Mostly the thread that was woken last, so that a warp runs far ahead of the others.
    const size_t count = current.ready.size(), choices = dice() % 16 ? std::min<size_t>(count, 32) : count;
    std::swap(current.ready[count - 1 - dice() % choices], current.ready.back());
    threadIdx.x = current.ready.back();
    current.ready.pop_back();
    pass(scheduler, current.fibers[threadIdx.x]->context);
  }
  std::copy_n(yolo::gpu::shared_memory, current.shared.size(), current.shared.begin());
  if (current.unfinished == 0) {
    std::move(current.fibers.begin(), current.fibers.end(), std::back_inserter(idle));
  } else if (current.sleeping.empty() && failure.empty()) {
    failure = "some threads wait at a barrier or a vote that others never reach";
  }
}

void run_together(std::vector<Block> blocks) {
  for (int64_t turns = 0; !blocks.empty() && failure.empty(); ++turns) {
    std::swap(blocks[dice() % blocks.size()], blocks.back());
    advance(blocks.back());
    if (blocks.back().unfinished == 0) blocks.pop_back();
    if (turns > 200'000) failure = "a block waits for another that never comes";
  }
}

void wake(std::vector<unsigned>& ready, unsigned first, unsigned count) {
  const unsigned turn = dice() % (count / 32) * 32;
  for (unsigned i = 0; i < count; ++i) ready.push_back(first + (i + turn) % count);
}

cudaError_t refuse(const char* why) {
  failure = why;
  return cudaErrorLaunchFailure;
}

cudaError_t call_on(cudaStream_t stream) {
  return reinterpret_cast<int64_t>(stream) == controls.stream ? call() : refuse("not the current stream");
}

}  // namespace

cudaError_t call() { return ++controls.calls == controls.failing_call ? refuse("an injected failure") : cudaSuccess; }

cudaError_t launch(const std::function<void()>& thread, dim3 blocks, dim3 threads, size_t shared_bytes, bool cooperative,
                   cudaStream_t stream) {
  if (const cudaError_t status = call_on(stream)) return status;
  if (blocks.x == 0 || threads.x % 32 || threads.x > 1024 || shared_bytes > kSharedLimit) return refuse("a bad grid");
  if (cooperative && blocks.x > controls.multiprocessors) return refuse("too many blocks to run at once");
  ++controls.launches;
  kernel = &thread, gridDim = blocks;
  failure.clear();
  std::vector<unsigned> order(blocks.x);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), dice);

  ASAN_POISON_MEMORY_REGION(yolo::gpu::shared_memory + shared_bytes, kSharedLimit - shared_bytes);
  while (!order.empty() && failure.empty()) {
    std::vector<Block> resident;
    do {
      resident.push_back(make_block(order.back(), threads.x, shared_bytes));
      order.pop_back();
    } while (cooperative && !order.empty());
    run_together(std::move(resident));
  }
  ASAN_UNPOISON_MEMORY_REGION(yolo::gpu::shared_memory, kSharedLimit);
  return failure.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

const uint32_t* exchange(uint32_t mask, uint32_t value) {
  if (mask != ~0u) fail("only whole warps can vote here");
  Warp& warp = block->warps[threadIdx.x / 32];
  uint32_t* const values = warp.values[warp.round % 2].data();
  values[threadIdx.x % 32] = value;
  if (++warp.arrived == 32) warp.arrived = 0, ++warp.round, wake(block->ready, threadIdx.x / 32 * 32, 32);
  wait();
  return values;
}

}  // namespace emulation

using namespace emulation;

void __syncthreads(const char* file, int line) {
  if (line == controls.removed_line && std::strstr(file, controls.removed_file)) return;
  if (block->at_barrier > 0 && line != block->barrier_line) fail("the threads of a block wait at different barriers");
  block->barrier_line = line;
  if (++block->at_barrier == block->fibers.size()) block->at_barrier = 0, wake(block->ready, 0, block->fibers.size());
  emulation::wait();
}

void __nanosleep(unsigned) {
  ++controls.team_waits;
  block->sleeping.push_back(threadIdx.x);
  emulation::wait();
}

const char* cudaGetErrorString(cudaError_t) { return failure.c_str(); }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return call();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? static_cast<int>(controls.multiprocessors) : 1;
  return call();
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  std::memset(to, value, bytes);
  return call_on(stream);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  ++controls.waits;  // as a copy to pageable memory does
  std::memcpy(to, from, bytes);
  return call_on(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++controls.waits;
  return call_on(stream);
}
