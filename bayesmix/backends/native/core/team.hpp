// Threads that share one pass over the rows, for as long as one call into the core lasts.
#pragma once

#include <atomic>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace bayesmix {

// Takes subnormal numbers as 0 while it lives, as XLA does. On x86 each would cost a hundred cycles.
class FlushSubnormals {
#if defined(__x86_64__)
    unsigned before_ = _mm_getcsr();

public:
    FlushSubnormals() { _mm_setcsr(before_ | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(before_); }
#else
public:
    ~FlushSubnormals() {}
#endif
};

class Team {
public:
    // `work(member)` must not throw. The caller is member 0.
    Team(std::size_t size, std::function<void(std::size_t)> work) : work_(std::move(work)) {
        threads_.reserve(size);
        try {
            for (std::size_t member = 1; member < size; ++member) threads_.emplace_back([=, this] { serve(member); });
        } catch (const std::system_error&) {
            // Members take work as they come, so fewer of them give the same result.
        }
    }

    ~Team() {
        leaving_ = true;
        begin_round();
        for (std::thread& thread : threads_) thread.join();
    }

    // Every member does `work` once.
    void run() {
        if (threads_.empty()) return work_(0);
        busy_ = static_cast<unsigned>(threads_.size());
        begin_round();
        work_(0);
        for (unsigned left; (left = busy_) != 0;) await_change(busy_, left);
    }

private:
    // Rounds are microseconds apart, which is less than it takes to wake a sleeping thread.
    static void await_change(const std::atomic<unsigned>& value, unsigned from) {
        for (int turn = 0; turn < 200 && value == from; ++turn) std::this_thread::yield();
        value.wait(from);
    }

    void begin_round() {
        ++round_;
        round_.notify_all();
    }

    void serve(std::size_t member) {
        const FlushSubnormals flush;
        for (unsigned seen = 0;; ++seen) {
            await_change(round_, seen);
            if (leaving_) return;
            work_(member);
            if (--busy_ == 0) busy_.notify_one();
        }
    }

    std::function<void(std::size_t)> work_;
    std::atomic<unsigned> round_ = 0, busy_ = 0;
    std::atomic<bool> leaving_ = false;
    std::vector<std::thread> threads_;
};

}  // namespace bayesmix
