// Runs the steps of a network in stages. All threads finish one stage before any starts the next.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "team.h"

namespace yolo::net {

constexpr int kLongestChain = 16;

// One step cut into tasks or, with a `band`, a chain in which each step reads the one before. A thread takes its rows
// through the whole chain a band at a time, so that what lies between the steps stays in its cache.
struct Stage {
  int first, count, band;
};

// Denormal numbers are a hundred times slower on some processors, and far too small to move a box.
class FlushDenormals {
#if defined(__x86_64__)
 public:
  FlushDenormals() { _mm_setcsr(before_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  const unsigned before_ = _mm_getcsr();
#endif
};

class Program {
 public:
  Program(const StepKernels& kernels, std::vector<Step> steps, std::vector<Stage> stages)
      : kernels(kernels), steps(std::move(steps)), stages(std::move(stages)) {}

  const StepKernels& kernels;
  const std::vector<Step> steps;
  const std::vector<Stage> stages;

  int64_t scratch_floats() const {
    int64_t most = 0;
    for (const Step& step : steps) most = std::max(most, kernels.scratch_floats(step));
    return round_up(most, 1024) + 1024;
  }

  // `memory.scratch` has `scratch_floats` for each thread. feed(part, parts) writes a band of the input's rows.
  // `seconds`, unless it is null, gains the time of `feed` and then of each step.
  template <class Feed>
  void run(Memory memory, int threads, double* seconds, Feed feed) const {
    const std::unique_ptr<Share[]> shares(new Share[(stages.size() + 1) * threads]);
    const int64_t scratch = scratch_floats();
    std::vector<Clock::time_point> ends(seconds ? stages.size() + 1 : 0);
    std::vector<double> busy(seconds ? threads * steps.size() : 0);  // in chains, by thread and step
    const auto start = Clock::now();
    run_with_helpers(threads, [&](int thread) {
      Memory own = memory;
      own.scratch += thread * scratch;
      size_t turn = 0;
      const auto share = [&](int count, auto task) {
        if (share_tasks(&shares[turn * threads], threads, thread, count, task) && seconds) ends[turn] = Clock::now();
        ++turn;
      };
      const int parts = threads > 1 ? 2 * threads : 1;
      share(parts, [&](int part) { feed(part, parts); });
      [[maybe_unused]] const FlushDenormals flushing;
      for (const Stage& stage : stages) {
        const Step& last = steps[stage.first + stage.count - 1];
        if (stage.band) {
          const int height = last.out.height,
                    tasks = std::min(height, threads * std::clamp(height / (32 * threads), 1, threads > 1 ? 4 : 1));
          double* const spent = seconds ? &busy[thread * steps.size() + stage.first] : nullptr;
          share(tasks, [&](int task) {
            run_chain(stage, own, part_start(height, tasks, task), part_start(height, tasks, task + 1), spent);
          });
        } else {
          const Split split = split_for(last, threads);
          own.cached_block = -1;
          share(split.blocks * split.panels, [&](int task) { kernels.run_task(last, own, split, task); });
        }
      }
    });
    if (seconds) report(start, ends, busy, seconds);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static double between(Clock::time_point start, Clock::time_point end) {
    return std::max(std::chrono::duration<double>(end - start).count(), 0.0);
  }

  // A stage lasts until its last task ends, on whichever thread. A chain's steps share that as they shared the work.
  void report(Clock::time_point start, const std::vector<Clock::time_point>& ends, const std::vector<double>& busy,
              double* seconds) const {
    seconds[0] += between(start, ends[0]);
    std::vector<double> work(steps.size(), 1e-12);
    for (size_t i = 0; i < busy.size(); ++i) work[i % steps.size()] += busy[i];
    for (size_t i = 0; i < stages.size(); ++i) {
      const int first = stages[i].first, end = first + stages[i].count;
      const double scale =
          between(ends[i], ends[i + 1]) / std::accumulate(work.begin() + first, work.begin() + end, 0.0);
      for (int step = first; step < end; ++step) seconds[1 + step] += work[step] * scale;
    }
  }

  static Split split_for(const Step& step, int threads) {
    const int64_t items = step.kind == Kind::winograd
                              ? int64_t{tiles_along(step, step.out.height)} * tiles_along(step, step.out.width)
                              : int64_t{step.out.height} * step.out.width;
    const int64_t blocks = divide_up(items, step.block), even = round_up(blocks, threads);
    return {static_cast<int>(items / even >= step.least_block ? even : blocks), panel_count(step)};
  }

  // The input rows behind the output rows from `begin` to `end`.
  static std::pair<int, int> rows_read(const Step& step, int begin, int end) {
    const int reach = (step.size - 1) * step.dilation + 1;
    return {std::clamp(begin * step.stride_y - step.padding, 0, step.in.height),
            std::clamp((end - 1) * step.stride_y - step.padding + reach, 0, step.in.height)};
  }

  void run_chain(const Stage& stage, const Memory& memory, int begin, int end, double* spent) const {
    const Step* const chain = &steps[stage.first];
    int done[kLongestChain] = {};
    std::pair<int, int> rows[kLongestChain];
    for (; begin < end; begin += stage.band) {
      rows[stage.count - 1] = {begin, std::min(begin + stage.band, end)};
      for (int i = stage.count - 1; i > 0; --i) rows[i - 1] = rows_read(chain[i], rows[i].first, rows[i].second);
      for (int i = 0; i < stage.count; ++i) {
        const auto start = spent ? Clock::now() : Clock::time_point{};
        kernels.run_rows(chain[i], memory, std::max(done[i], rows[i].first), rows[i].second);
        done[i] = rows[i].second;
        if (spent) spent[i] += between(start, Clock::now());
      }
    }
  }
};

}  // namespace yolo::net
