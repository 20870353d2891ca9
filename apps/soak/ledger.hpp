// The account of every transaction, in memory that does not grow with their number.
#pragma once

#include <ibdk/mad.hpp>

#include <numeric>
#include <vector>

namespace ibdk::soak {

struct Tally {
    std::uint64_t sent = 0;
    // How they ended.
    std::uint64_t answered = 0;
    std::uint64_t timed_out = 0;
    std::uint64_t no_pkey = 0;
    std::uint64_t failed = 0;
    // What must never happen.
    std::uint64_t ended_twice = 0;
    std::uint64_t wrong_replies = 0;
    std::uint64_t unexplained = 0;  ///< unanswered, though sent after the latest disturbance

    std::uint64_t outstanding() const noexcept {
        return sent - answered - timed_out - no_pkey - failed;
    }
};

/// A transaction's cookie is its serial number, and below that the slot that remembers it.
class Ledger {
public:
    static constexpr std::size_t window = 256;

    Ledger() { std::iota(free_.begin(), free_.end(), 0); }

    const Tally& tally() const noexcept { return tally_; }
    bool full() const noexcept { return free_.empty(); }
    std::uint64_t next_cookie() const noexcept { return (tally_.sent + 1) * window + free_.back(); }

    /// The transaction with next_cookie() has been taken.
    void begin(Pkey pkey) noexcept {
        slots_[free_.back()] = {next_cookie(), pkey};
        free_.pop_back();
        ++tally_.sent;
    }

    /// `sound` tells whether a reply has the right contents.
    void end(const mad::Message& message, bool sound) noexcept {
        Slot& slot = slots_[message.cookie % window];
        if (slot.cookie != message.cookie) {
            ++tally_.ended_twice;
            return;
        }
        slot.cookie = 0;
        free_.push_back(message.cookie % window);

        using enum mad::Outcome;
        if (message.outcome == answered) {
            ++tally_.answered;
            if (!sound || message.peer.pkey.partition() != slot.pkey.partition())
                ++tally_.wrong_replies;
            return;
        }
        ++(message.outcome == timed_out ? tally_.timed_out
           : message.outcome == no_pkey ? tally_.no_pkey
                                        : tally_.failed);
        if (message.cookie / window > last_excused_)
            ++tally_.unexplained;
    }

    /// What is under way or begins between these two calls may go unanswered.
    void begin_disturbance() noexcept { last_excused_ = UINT64_MAX; }
    void end_disturbance() noexcept { last_excused_ = tally_.sent; }

private:
    struct Slot {
        std::uint64_t cookie = 0;
        Pkey pkey;
    };

    std::vector<Slot> slots_ = std::vector<Slot>(window);
    std::vector<std::uint32_t> free_ = std::vector<std::uint32_t>(window);
    std::uint64_t last_excused_ = 0;
    Tally tally_;
};

}  // namespace ibdk::soak
