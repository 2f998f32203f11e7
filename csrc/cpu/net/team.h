// The threads that run a network, and how they share a stage's tasks.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "step.h"

namespace yolo::net {

// Calls work(0) on this thread, and offers work(1) to work(threads - 1) to the process's helpers. They are late after
// a sleep and absent while another call has them, so `work` must finish without them. It must not throw.
void run_with_helpers(int threads, const std::function<void(int)>& work);

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins for the microseconds that a running thread needs to finish a task, and then leaves the core to one that is not
// running.
template <class Ready>
void wait_until(Ready ready) {
  for (int round = 0; !ready(); ++round) {
    if (round < 2000) relax();
    else if (round < 4000) std::this_thread::yield();
    else std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

// One thread's part of a stage's tasks. It takes them from the front, and idle threads from the back, so that a
// thread keeps the same part of the picture in its cache from stage to stage.
class alignas(64) Share {
 public:
  // The index of a task among `count`, or -1 if none is left.
  int take(int count, bool owner) {
    uint64_t seen = taken_.load(std::memory_order_relaxed);
    for (;;) {
      const int front = static_cast<uint32_t>(seen), back = static_cast<int>(seen >> 32);
      if (front + back >= count) return -1;
      const uint64_t next = seen + (owner ? 1 : uint64_t{1} << 32);
      if (taken_.compare_exchange_weak(seen, next, std::memory_order_relaxed)) return owner ? front : count - 1 - back;
    }
  }

  std::atomic<int> finished{0};  // in a stage's first share: the tasks that all threads have done

 private:
  std::atomic<uint64_t> taken_{0};
};

// Does tasks as `thread` until all `count` are done, by whichever threads. `shares` has one for each.
// Returns whether this thread did the last.
template <class Task>
bool share_tasks(Share* shares, int threads, int thread, int count, Task task) {
  int done = 0;
  for (int turn = 0; turn < threads; ++turn) {
    const int owner = (thread + turn) % threads;
    const int first = divide_up(int64_t{count} * owner, threads),
              end = divide_up(int64_t{count} * (owner + 1), threads);
    for (int index; (index = shares[owner].take(end - first, turn == 0)) >= 0; ++done) task(first + index);
    if (done && shares->finished.fetch_add(done, std::memory_order_acq_rel) + done == count) return true;
    done = 0;
  }
  wait_until([&] { return shares->finished.load(std::memory_order_acquire) == count; });
  return false;
}

}  // namespace yolo::net
