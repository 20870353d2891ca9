// The QPs behind QP 0 or QP 1, kept in step with the P_Key table and nursed through errors.
//
// Where the P_Key belongs to the QP, GSI gets a UD QP for each valid table entry, all on QP 1's
// SRQ. If those cannot send as QP 1, QP 1 itself serves entry 0, so that at least the partition
// that usually carries management keeps the source QP that peers expect.
#pragma once

#include "lib/mad/lane.hpp"
#include "lib/mad/receive_pool.hpp"

#include <unordered_map>

namespace ibdk::mad {

class QpSet {
public:
    QpSet(PortContext& context, QpType type, std::shared_ptr<CompletionQueue> send_cq,
          ReceivePool& receives);

    /// The lane that sends with a valid table entry; null if its QP has not been made.
    Lane* sender(std::uint16_t pkey_index) const noexcept {
        return per_pkey_ ? by_index_[pkey_index] : &special();
    }
    /// The lane that a completion names, or null.
    Lane* find(Qpn qpn) const noexcept {
        return qpn == special_qpn_ ? &special() : find_other(qpn);
    }

    /// Whether sender() reflects the context's P_Key table.
    bool current() const noexcept { return epoch_ == context_.epoch(); }
    /// Whether the QPs that are missing are still to come, as opposed to refused by the adapter.
    bool creating() const noexcept { return creating_; }
    bool needs_care() const noexcept {
        return !current() || ailing_ || alarm_->raised.load(std::memory_order_relaxed);
    }
    /// Creates, drains, destroys and restarts QPs. No lane may have MADs waiting, and no receive
    /// buffer may be in use. Returns whether anything changed.
    bool care() noexcept;

    void fault(Lane& lane) noexcept;
    /// Stops the QPs that still have sends posted. They flush them, and are restarted.
    void stop_senders() noexcept;
    void refill() noexcept;

    std::vector<QpInfo> describe() const;

private:
    struct Alarm {
        std::atomic<bool> raised{false};
        std::atomic<bool> device_fatal{false};
    };

    /// QP 0 or QP 1 itself.
    Lane& special() const noexcept { return *lanes_.front(); }
    [[gnu::noinline]] Lane* find_other(Qpn qpn) const noexcept;
    bool special_serves(std::size_t pkey_index) const noexcept;

    void add_lane(QpType type, std::uint16_t pkey_index, Pkey pkey);
    void start(Lane& lane);
    void retire_stale() noexcept;
    void create_missing(Clock::Duration until);
    void drain(Lane& lane) noexcept;
    void nurse(Lane& lane, Clock::Duration now);
    void resume(Lane& lane);
    void restart(Lane& lane);
    void report(const std::exception& error) noexcept;

    PortContext& context_;
    ReceivePool& receives_;
    std::shared_ptr<CompletionQueue> send_cq_;
    std::shared_ptr<SharedReceiveQueue> srq_;
    Qpn special_qpn_;
    bool per_pkey_;
    bool source_qpn_1_;

    std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
    Subscription device_events_;
    std::vector<std::unique_ptr<Lane>> lanes_;
    std::vector<Lane*> by_index_;
    std::unordered_map<Qpn, Lane*> by_qpn_;
    std::uint32_t epoch_ = 0;
    bool creating_ = false;
    std::optional<Clock::Duration> create_again_at_;
    bool ailing_ = false;
    bool warned_ = false;  ///< since all was last well
};

}  // namespace ibdk::mad
