#include "team.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <system_error>

namespace yolo::net {
namespace {

constexpr std::chrono::microseconds kSpin(200);  // enough for Python to come back with the next frame

class Team {
 public:
  void run(int threads, const std::function<void(int)>& work) {
    const std::unique_lock<std::mutex> turn(busy_, std::try_to_lock);
    if (!turn) return work(0);
    try {
      for (; helpers_ + 1 < threads; ++helpers_) std::thread(&Team::help, this, helpers_ + 1).detach();
    } catch (const std::system_error&) {  // at the limit of threads, those that exist do the work
    }
    work_ = &work, threads_ = threads;
    gate_.store((gate_.load() + kJob) | kOpen);
    if (sleepers_.load()) {
      { const std::lock_guard<std::mutex> asleep(bed_); }
      alarm_.notify_all();
    }
    work(0);
    gate_.fetch_and(~kOpen);
    wait_until([&] { return gate_.load() % kOpen == 0; });
  }

 private:
  // `gate_` holds the job's number, whether it may be joined, and how many helpers are inside it.
  static constexpr uint64_t kOpen = 1 << 16, kJob = 2 * kOpen;

  void help(int thread) {
    bool wanted = true;
    for (uint64_t job = 0;;) {
      const auto news = [&] { return gate_.load() / kJob != job; };
      for (const auto until = std::chrono::steady_clock::now() + kSpin;
           wanted && !news() && std::chrono::steady_clock::now() < until;)
        relax();
      if (!news()) {
        std::unique_lock<std::mutex> asleep(bed_);
        ++sleepers_;
        alarm_.wait(asleep, news);
        --sleepers_;
      }
      uint64_t gate = gate_.load();
      while (gate & kOpen && !gate_.compare_exchange_weak(gate, gate + 1)) continue;
      job = gate / kJob;
      if (!(gate & kOpen)) continue;
      if ((wanted = thread < threads_)) (*work_)(thread);
      gate_.fetch_sub(1);
    }
  }

  std::mutex busy_, bed_;
  std::condition_variable alarm_;
  std::atomic<uint64_t> gate_{0};
  std::atomic<int> sleepers_{0};
  const std::function<void(int)>* work_ = nullptr;
  int helpers_ = 0, threads_ = 0;
};

// A team is never destroyed, as its threads last until the process ends. A forked child has none of them, and starts
// anew.
Team* team = (pthread_atfork(nullptr, nullptr, [] { team = new Team; }), new Team);

}  // namespace

void run_with_helpers(int threads, const std::function<void(int)>& work) {
  threads > 1 ? team->run(threads, work) : work(0);
}

}  // namespace yolo::net
