// What the host of a chip needs from the simulation that the chip lives in.
#pragma once

#include <ibdk/clock.hpp>

namespace ibdk::sim {

struct PostedWrite;

/// The simulation's clock, whose pause() steps it, and the lock that every step holds. The lock
/// need not be recursive: it is never held across pause().
class World : public Clock {
public:
    virtual void lock() noexcept = 0;
    virtual void unlock() noexcept = 0;
    /// Called under the lock after a register write, so that a sleeping stepper can be woken.
    virtual void notify() noexcept = 0;
    /// Called without the lock. False if the caller is to take it and make the write itself.
    virtual bool post(const PostedWrite& /*write*/) noexcept { return false; }
};

}  // namespace ibdk::sim
