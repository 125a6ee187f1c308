#include "common/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "common/platform.h"

namespace executorch_aoti {
namespace {

class Job {
 public:
  Job(int64_t count, const Task& task) : count_(count), task_(task) {}

  void work() {
    for (int64_t index = next_++; index < count_; index = next_++) {
      try {
        task_(index);
      } catch (...) {
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
      }
      if (++done_ < count_) continue;
      const std::lock_guard lock(mutex_);
      is_done_.notify_one();
    }
  }

  void finish() {
    // Waking takes longer than most last tasks do. Yielding would cost a whole time slice.
    const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (done_ < count_ && std::chrono::steady_clock::now() < patience) continue;
    std::unique_lock lock(mutex_);
    is_done_.wait(lock, [&] { return done_ == count_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const int64_t count_;
  const Task& task_;  // Not touched once all are taken, and that may be after it has gone.
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable is_done_;
};

// Its threads sleep between jobs, and stay until the process ends.
class Pool {
 public:
  // A forked child has none of its parent's threads, so it starts a pool of its own.
  static Pool& of_this_process() {
    static std::atomic<Pool*> current = nullptr;
    Pool* pool = current;
    if (!pool || pool->process_ != process_id()) current = pool = new Pool;
    return *pool;
  }

  void offer(const std::shared_ptr<Job>& job, int helpers) {
    {
      const std::lock_guard lock(mutex_);
      for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
      // Offers that busy helpers have not taken are for jobs that their callers do alone.
      offers_.assign(helpers, job);
    }
    for (int i = 0; i < helpers; ++i) has_offers_.notify_one();
  }

 private:
  [[noreturn]] void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      has_offers_.wait(lock, [&] { return !offers_.empty(); });
      const std::shared_ptr<Job> job = std::move(offers_.back());
      offers_.pop_back();
      lock.unlock();
      job->work();
    }
  }

  const int64_t process_ = process_id();
  std::mutex mutex_;
  std::condition_variable has_offers_;
  std::deque<std::shared_ptr<Job>> offers_;
  int threads_ = 0;
};

}  // namespace

int default_threads() {
  const char* chosen = std::getenv("OMP_NUM_THREADS");
  const int count = chosen ? std::atoi(chosen) : 0;
  return count > 0 ? count : usable_cores();
}

void share_out(int64_t count, int threads, const Task& task) {
  const auto helpers = static_cast<int>(std::min<int64_t>(count, threads)) - 1;
  if (helpers < 1) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  const auto job = std::make_shared<Job>(count, task);
  Pool::of_this_process().offer(job, helpers);
  job->work();
  job->finish();
}

std::chrono::nanoseconds share_out(int64_t count, int threads, const Task& task,
                                   OpenMpParallel parallel) {
  using Clock = std::chrono::steady_clock;
  struct Team {
    Job job;
    std::thread::id caller = std::this_thread::get_id();
    Clock::duration working{};
  } team{{count, task}};
  const auto work = [](void* shared) {
    Team& own = *static_cast<Team*>(shared);
    const auto start = Clock::now();
    own.job.work();
    if (std::this_thread::get_id() == own.caller) own.working = Clock::now() - start;
  };
  const auto start = Clock::now();
  parallel(work, &team, threads, 0);
  team.job.finish();
  // Tasks are alike, so no thread should need longer than the caller did.
  return Clock::now() - start - 2 * team.working;
}

}  // namespace executorch_aoti
