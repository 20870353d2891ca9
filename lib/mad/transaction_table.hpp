// Sends that outlive their first packet, found by TID in constant time.
#pragma once

#include "lib/mad/agent_table.hpp"
#include "lib/mad/lane.hpp"
#include "lib/mad/rmpp_sender.hpp"
#include "lib/mad/timer_wheel.hpp"

#include <bit>
#include <cstring>

namespace ibdk::mad {

/// What identifies a transaction. A request's TID holds its agent's id, so it is unique on this
/// port. A response's TID was chosen by its destination.
struct TransactionKey {
    std::uint64_t tid = 0;
    std::uint8_t mgmt_class = 0;
    bool response = false;
    Lid requester{};  ///< responses only

    static TransactionKey of(std::uint64_t tid, std::uint8_t mgmt_class, bool response,
                             Lid peer) noexcept {
        return {tid, mgmt_class, response, response ? peer : Lid{}};
    }
    static TransactionKey of(const MadHeader& header, bool response, Lid peer) noexcept {
        return of(header.get(MadHeader::tid), header.get(MadHeader::mgmt_class), response, peer);
    }

    bool operator==(const TransactionKey&) const noexcept = default;
};

/// A request that awaits its response, an RMPP transfer, or both.
struct Transaction : Timer {
    Ticket ticket() noexcept { return {this, serial}; }

    /// Copies the MAD out of the send ring, unless that has been done.
    [[gnu::noinline]] void keep_mad() noexcept {
        if (rmpp || mad.data() == room)
            return;
        std::memcpy(room, mad.data(), std::max(mad.size(), mad_size));
        mad = {room, mad.size()};
    }

    TransactionKey key;
    Transaction* next = nullptr;   ///< in its bucket, or among the free
    Transaction** link = nullptr;  ///< what points to it, while it is in a bucket
    AgentState* agent = nullptr;   ///< null while free
    std::uint64_t cookie = 0;
    std::unique_ptr<RmppSender> rmpp;
    std::uint32_t serial = 0;  ///< changes when it ends
    std::uint32_t timeout_ms = 0;
    std::uint32_t retries = 0;
    std::uint32_t retries_left = 0;
    std::uint32_t postponed = 0;  ///< ticks for which a retry has found no room
    std::uint8_t redirects = 0;
    bool local = false;
    bool pumping = false;             ///< its RMPP window is open, and it waits for room
    Outcome outcome = Outcome::sent;  ///< once it has ended
    Address to;
    /// As sent, unless `rmpp` holds it. It stays in the send ring until that needs the place, by
    /// when most transactions have ended.
    std::span<std::byte> mad;
    std::byte* room = nullptr;
};

/// The transaction, or null if it has ended.
inline Transaction* redeem(const Ticket& ticket) noexcept {
    Transaction* const transaction = ticket.transaction;
    return transaction != nullptr && transaction->serial == ticket.serial ? transaction : nullptr;
}

class TransactionTable {
public:
    TransactionTable(std::uint32_t capacity, std::size_t largest_mad)
        : pool_(capacity),
          mads_(std::make_unique_for_overwrite<Line[]>(capacity * largest_mad / sizeof(Line))),
          buckets_(std::bit_ceil(capacity) * 2),
          mask_(buckets_.size() - 1) {
        auto* room = reinterpret_cast<std::byte*>(mads_.get());
        for (Transaction& transaction : pool_) {
            transaction.next = std::exchange(free_, &transaction);
            transaction.room = std::exchange(room, room + largest_mad);
        }
    }

    bool full() const noexcept { return free_ == nullptr; }
    std::size_t size() const noexcept { return size_; }
    /// Free ones included.
    std::span<Transaction> all() noexcept { return pool_; }

    Transaction* find(const TransactionKey& key) noexcept {
        Transaction* transaction = bucket(key.tid);
        while (transaction != nullptr && transaction->key != key)
            transaction = transaction->next;
        return transaction;
    }

    /// The agent's request with this TID, of whatever class.
    Transaction* find_request(std::uint64_t tid) noexcept {
        Transaction* transaction = bucket(tid);
        while (transaction != nullptr && (transaction->key.tid != tid || transaction->key.response))
            transaction = transaction->next;
        return transaction;
    }

    Transaction& insert(const TransactionKey& key) noexcept {
        Transaction& transaction = *std::exchange(free_, free_->next);
        transaction.link = &bucket(key.tid);
        transaction.next = std::exchange(*transaction.link, &transaction);
        if (transaction.next != nullptr)
            transaction.next->link = &transaction.next;
        transaction.key = key;
        ++size_;
        return transaction;
    }

    /// Makes it unfindable, and its tickets void. Does nothing the second time.
    void withdraw(Transaction& transaction) noexcept {
        if (Transaction** const link = std::exchange(transaction.link, nullptr)) {
            *link = transaction.next;
            if (transaction.next != nullptr)
                transaction.next->link = link;
        }
        ++transaction.serial;
    }

    void erase(Transaction& transaction) noexcept {
        withdraw(transaction);
        transaction.stop();
        transaction.agent = nullptr;
        transaction.next = std::exchange(free_, &transaction);
        --size_;
    }

private:
    struct alignas(64) Line {
        std::array<std::byte, 64> bytes;
    };

    /// TIDs that count up take neighbouring buckets, and so few cache lines. The bits that do not
    /// fit an index are scattered.
    Transaction*& bucket(std::uint64_t tid) noexcept {
        return buckets_[(tid + ((tid & ~mask_) * 0x9e37'79b9'7f4a'7c15 >> 38)) & mask_];
    }

    std::vector<Transaction> pool_;
    std::unique_ptr<Line[]> mads_;  // left untouched, so that those never used cost no memory
    std::vector<Transaction*> buckets_;
    std::uint64_t mask_;
    Transaction* free_ = nullptr;  // a stack, so that a light load stays in the cache
    std::size_t size_ = 0;
};

}  // namespace ibdk::mad
