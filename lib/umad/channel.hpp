// The memory that one open port shares with the server: a ring of MADs each way.
//
// While both sides are busy they only read and write this memory. A side that is about to sleep
// says so here, and the other then wakes it with one byte on the "bell", a socket pair whose
// client end is the descriptor that umad_open_port() returns.
//
// The client can write anything here at any time. So the server keeps its own copy of the indices
// that it advances, checks those that the client advances, and copies a slot before parsing it.
#pragma once

#include <infiniband/umad.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ibdk::umad {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t slot_payload = 256;
inline constexpr std::uint32_t ring_slots = 256;
inline constexpr std::size_t max_message = std::size_t{256} << 20;
inline constexpr std::uint32_t max_agents = UMAD_CA_MAX_AGENTS;

/// A message is libibumad's buffer: its header, whose `length` counts the header too, and the MAD.
/// One longer than a slot continues in the `data` of the next ones, and may exceed the ring.
/// Towards the server those have a `length` of 0, so that a client that has given a message up, or
/// died in it, can begin the next.
struct alignas(cache_line) Slot {
    ib_user_mad header;
    std::array<std::byte, slot_payload> data;
};
static_assert(sizeof(ib_user_mad) == 64 && sizeof(Slot) == 320);

/// One producer and one consumer. The indices run freely and wrap at 2^32.
struct Ring {
    alignas(cache_line) std::atomic<std::uint32_t> produced;
    alignas(cache_line) std::atomic<std::uint32_t> consumed;
    std::array<Slot, ring_slots> slots;

    Slot& at(std::uint32_t index) noexcept { return slots[index % ring_slots]; }
};

/// State of one direction that only the client uses. It is shared all the same, so that a port
/// stays usable on both sides of a fork().
struct alignas(cache_line) ClientCursor {
    pthread_mutex_t mutex;
    /// The server's index when last read; reading it again costs a cache miss.
    std::uint32_t server_index;
    /// Slots left of a message that is half received.
    std::uint32_t unfinished;
};

struct Channel {
    Ring to_server;
    Ring to_client;

    /// The server has stopped looking at this channel. Whoever clears this must ring the bell.
    alignas(cache_line) std::atomic<std::uint32_t> parked;
    /// The server holds messages for which `to_client` has no room.
    std::atomic<std::uint32_t> backlog;
    /// That backlog is so long that the server takes no more sends.
    std::atomic<std::uint32_t> throttled;
    /// Where each side last ran. Spinning on the other's processor would only delay it.
    std::atomic<std::int32_t> server_cpu;
    std::atomic<std::int32_t> client_cpu;

    /// Client threads that may be asleep in poll(), and need the bell at once. Without any, the
    /// server rings only for messages that lie unread for a while.
    alignas(cache_line) std::atomic<std::uint32_t> sleepers;
    /// A byte for the client is on the bell or on its way. The server sets this, and the client
    /// clears it on emptying `to_client`, so the descriptor is readable just while messages wait.
    std::atomic<std::uint32_t> rung;

    ClientCursor sending;
    ClientCursor receiving;
    pthread_mutex_t control_mutex;
    /// One bit for each registered agent.
    std::atomic<std::uint32_t> agents;
};
static_assert(std::atomic<std::uint32_t>::is_always_lock_free);

/// Copies a slot's part of the `left` bytes of a message.
inline void copy_part(void* to, const void* from, std::size_t left) noexcept {
    // A constant size becomes a few vector moves, and a merely bounded one a slow string move.
    if (left >= slot_payload) [[likely]]
        std::memcpy(to, from, slot_payload);
    else
        std::memcpy(to, from, left);
}

/// Stores `value` unless it is there already, which keeps the cache line shared.
template <class Value>
void update(std::atomic<Value>& cell, std::type_identity_t<Value> value) noexcept {
    if (cell.load(std::memory_order_relaxed) != value)
        cell.store(value, std::memory_order_relaxed);
}

}  // namespace ibdk::umad
