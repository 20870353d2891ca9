#include <ibdk/clock.hpp>

#include <rte_pause.h>

#include <algorithm>
#include <thread>

namespace ibdk {
namespace {

class SystemClock final : public Clock {
public:
    Duration now() const noexcept override {
        return std::chrono::steady_clock::now().time_since_epoch();
    }

    void pause(Duration longest) noexcept override {
        // The kernel's default timer slack: a shorter sleep would take this long anyway.
        constexpr Duration shortest_sleep = std::chrono::microseconds(50);
        // The waiter may be the one that polls a port, whose manager gives up after tens of ms.
        constexpr Duration longest_sleep = std::chrono::milliseconds(1);
        if (longest < shortest_sleep)
            rte_pause();
        else
            std::this_thread::sleep_for(std::min(longest, longest_sleep));
    }
};

}  // namespace

Clock& Clock::system() noexcept {
    static SystemClock clock;
    return clock;
}

}  // namespace ibdk
