// How the simulation learns that something is about to reach a chip that it has stopped stepping.
#pragma once

#include <functional>
#include <utility>

namespace ibdk::sim {

/// Calls a function at the first trip() after arm(). Used under the simulation's lock.
class Tripwire {
public:
    void arm(std::function<void()> action) noexcept { action_ = std::move(action); }
    void disarm() noexcept { action_ = nullptr; }

    void trip() noexcept {
        if (action_) [[unlikely]]
            fire();
    }

private:
    [[gnu::cold, gnu::noinline]] void fire() noexcept { std::exchange(action_, nullptr)(); }

    std::function<void()> action_;
};

}  // namespace ibdk::sim
