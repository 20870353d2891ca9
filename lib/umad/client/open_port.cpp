#include "lib/umad/client/open_port.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

namespace ibdk::umad {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// About what it costs to sleep and be woken, and several round trips of a busy server.
constexpr auto spin_time = 40us;
constexpr auto ring_pause = 50us;
/// How long a send waits for a client that is not reading its answers. It may have one thread.
constexpr auto throttle_patience = 2s;

void relax() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// libc's wrappers of these calls are cancellation points, and they are made under a lock.
int raw_poll(pollfd& descriptor, timespec* timeout) noexcept {
    return static_cast<int>(::syscall(SYS_ppoll, &descriptor, 1, timeout, nullptr, 0));
}

void raw_send_byte(int socket) noexcept {
    const char byte = 0;
    ::syscall(SYS_sendto, socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT, nullptr, 0);
}

void raw_receive_byte(int socket) noexcept {
    char byte = 0;
    while (::syscall(SYS_recvfrom, socket, &byte, 1, MSG_DONTWAIT, nullptr, nullptr) < 0 &&
           (errno == EAGAIN || errno == EINTR)) {
        pollfd descriptor{socket, POLLIN};
        raw_poll(descriptor, nullptr);
    }
}

timespec to_timespec(std::chrono::nanoseconds duration) noexcept {
    return {duration / 1s, (duration % 1s).count()};
}

std::uint32_t slots_for(std::size_t length) noexcept {
    return (length + slot_payload - 1) / slot_payload;
}

void make_shared_mutex(pthread_mutex_t& mutex) noexcept {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

class Lock {
public:
    explicit Lock(pthread_mutex_t& mutex) noexcept : mutex_(mutex) {
        if (pthread_mutex_lock(&mutex_) == EOWNERDEAD)
            pthread_mutex_consistent(&mutex_);
    }
    ~Lock() { pthread_mutex_unlock(&mutex_); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

private:
    pthread_mutex_t& mutex_;
};

/// Counts a thread among the sleepers, until it returns or is cancelled.
class Sleeper {
public:
    explicit Sleeper(Channel& channel) noexcept : channel_(channel) { ++channel_.sleepers; }
    ~Sleeper() { --channel_.sleepers; }
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;

private:
    Channel& channel_;
};

steady_clock::time_point deadline_after(int timeout_ms) noexcept {
    return timeout_ms < 0 ? steady_clock::time_point::max()
                          : steady_clock::now() + std::chrono::milliseconds(timeout_ms);
}

}  // namespace

OpenPort::OpenPort(Connection connection, PortAddress address)
    : connection_(std::move(connection)) {
    const Request request{
        .operation = Operation::open_port, .adapter = address.adapter, .port = address.port};
    Connection::Answer answer = connection_.call(request, connection_.location().node);
    channel_ = map_channel(answer.attachments.at(0).get());
    bell_ = std::move(answer.attachments.at(1));
    make_shared_mutex(channel_->sending.mutex);
    make_shared_mutex(channel_->receiving.mutex);
    make_shared_mutex(channel_->control_mutex);
}

void OpenPort::expect_polling() noexcept {
    if (!polled_.exchange(true))
        ++channel_->sleepers;
}

std::uint32_t OpenPort::register_agent(const Registration& registration) {
    const Lock lock(channel_->control_mutex);
    const Request request{.operation = Operation::register_agent, .registration = registration};
    const std::uint32_t agent = connection_.call(request).value;
    channel_->agents |= 1U << agent;
    return agent;
}

void OpenPort::unregister_agent(std::uint32_t agent) {
    const Lock lock(channel_->control_mutex);
    connection_.call({.operation = Operation::unregister_agent, .agent = agent});
    channel_->agents &= ~(1U << agent);
}

int OpenPort::send(const ib_user_mad& message, std::size_t length) noexcept {
    if (message.agent_id >= max_agents || length > max_message)
        return EINVAL;
    if ((channel_->agents.load(std::memory_order_relaxed) >> message.agent_id & 1) == 0)
        return EIO;

    Ring& ring = channel_->to_server;
    ClientCursor& cursor = channel_->sending;
    const Lock lock(cursor.mutex);
    std::uint32_t index = ring.produced.load(std::memory_order_relaxed);
    for (std::size_t at = 0; at < length; at += slot_payload) {
        if (index - cursor.server_index >= ring_slots) {
            if (const int error = wait_for_room())
                return error;
        }
        Slot& slot = ring.at(index);
        if (at == 0)
            slot.header = message;
        slot.header.length = at == 0 ? sizeof message + length : 0;
        copy_part(slot.data.data(), message.data + at, length - at);
        // Sequentially consistent: publishes the slot, and precedes the load of `parked`.
        ring.produced.store(++index);
    }
    update(last_sender_, std::this_thread::get_id());
    wake_server();
    return 0;
}

int OpenPort::wait_for_room() noexcept {
    Ring& ring = channel_->to_server;
    std::uint32_t& consumed = channel_->sending.server_index;
    const auto has_room = [&] {
        // Acquire: the server has copied a slot before it is overwritten.
        consumed = ring.consumed.load(std::memory_order_acquire);
        return ring.produced.load(std::memory_order_relaxed) - consumed < ring_slots;
    };
    if (has_room())
        return 0;
    const Time start = steady_clock::now();
    wake_server();
    do {
        const auto waited = steady_clock::now() - start;
        if (waited > throttle_patience && channel_->throttled.load() != 0)
            return ENOBUFS;
        if (waited < spin_time)
            relax();
        else if (!pause(waited < 10ms ? ring_pause : 1ms))
            return EIO;
    } while (!has_room());
    return 0;
}

void OpenPort::wake_server() noexcept {
    update(channel_->client_cpu, ::sched_getcpu());
    if (channel_->parked.load() != 0 && channel_->parked.exchange(0) != 0)
        raw_send_byte(bell_.get());
}

bool OpenPort::pause(std::chrono::microseconds duration) const noexcept {
    pollfd descriptor{bell_.get(), 0};
    timespec timeout = to_timespec(duration);
    return raw_poll(descriptor, &timeout) <= 0;
}

int OpenPort::receive(ib_user_mad& message, std::size_t& length, int timeout_ms) {
    pthread_testcancel();
    int error = take(message, length);
    if (error != EAGAIN)
        return error;
    if (timeout_ms == 0) {
        // A program that never blocks must learn of the server's death too.
        constexpr std::uint32_t reads_per_check = 64;
        return ++empty_reads_ % reads_per_check != 0 || pause(0us) ? EAGAIN : EIO;
    }
    const Time deadline = deadline_after(timeout_ms);
    do {
        error = wait_until(deadline);
        if (error == 0)
            error = take(message, length);
    } while (error == EAGAIN);
    return error;
}

int OpenPort::take(ib_user_mad& message, std::size_t& length) noexcept {
    Ring& ring = channel_->to_client;
    ClientCursor& cursor = channel_->receiving;
    const Lock lock(cursor.mutex);
    // A process that shared the port died in the middle of a message.
    if (cursor.unfinished != 0) {
        if (const int error = consume(nullptr, cursor.unfinished * slot_payload))
            return error;
    }
    const std::uint32_t index = ring.consumed.load(std::memory_order_relaxed);
    if (index == cursor.server_index) {
        // Acquire: the slot is read after the index that publishes it.
        cursor.server_index = ring.produced.load(std::memory_order_acquire);
        if (index == cursor.server_index) {
            silence_bell();
            return EAGAIN;
        }
    }

    const Slot& first = ring.at(index);
    message = first.header;
    const std::size_t room = std::exchange(length, message.length - sizeof message);
    if (length > room) {
        copy_part(message.data, first.data.data(), room);
        return ENOSPC;
    }
    const int error = consume(reinterpret_cast<std::byte*>(message.data), length);
    silence_bell();
    return error;
}

int OpenPort::consume(std::byte* data, std::size_t length) noexcept {
    Ring& ring = channel_->to_client;
    ClientCursor& cursor = channel_->receiving;
    std::uint32_t index = ring.consumed.load(std::memory_order_relaxed);
    for (std::size_t at = 0; at < length; at += slot_payload) {
        while (index == cursor.server_index) {
            cursor.server_index = ring.produced.load(std::memory_order_acquire);
            if (index == cursor.server_index && !pause(ring_pause))
                return EIO;
        }
        if (data != nullptr)
            copy_part(data + at, ring.at(index).data.data(), length - at);
        cursor.unfinished = slots_for(length - at) - 1;
        // Sequentially consistent: frees the slot, and precedes the loads of `backlog` and `rung`.
        ring.consumed.store(++index);
        if (channel_->backlog.load() != 0)
            wake_server();
    }
    return 0;
}

void OpenPort::silence_bell() noexcept {
    std::atomic<std::uint32_t>& rung = channel_->rung;
    if (rung.load() == 0 || has_message() || rung.exchange(0) == 0)
        return;
    // The server does not ring for a message that it adds while `rung` is set. If one came just
    // now the byte stays, unless the server has already sent another.
    std::uint32_t silent = 0;
    if (!has_message() || !rung.compare_exchange_strong(silent, 1))
        raw_receive_byte(bell_.get());
}

bool OpenPort::has_message() const noexcept {
    return channel_->to_client.produced.load() != channel_->to_client.consumed.load();
}

int OpenPort::wait(int timeout_ms) {
    pthread_testcancel();
    return has_message() ? 0 : wait_until(deadline_after(timeout_ms));
}

bool OpenPort::spin_for_message() noexcept {
    // Where one thread sends and another receives, as in OpenSM, the sender may need this core.
    if (last_sender_.load(std::memory_order_relaxed) != std::this_thread::get_id() ||
        channel_->parked.load(std::memory_order_relaxed) != 0 ||
        channel_->server_cpu.load(std::memory_order_relaxed) == ::sched_getcpu())
        return false;
    constexpr int looks_per_clock_read = 16;
    for (const Time end = steady_clock::now() + spin_time; steady_clock::now() < end;) {
        for (int look = 0; look < looks_per_clock_read; ++look) {
            if (has_message())
                return true;
            relax();
        }
    }
    return false;
}

int OpenPort::wait_until(Time deadline) {
    if (steady_clock::now() < deadline && spin_for_message())
        return 0;
    const Sleeper sleeper(*channel_);
    while (!has_message()) {
        pollfd descriptor{bell_.get(), POLLIN};
        const timespec timeout = to_timespec(std::max(deadline - steady_clock::now(), 0ns));
        const int ready =
            ::ppoll(&descriptor, 1, deadline == Time::max() ? nullptr : &timeout, nullptr);
        if (ready < 0)
            return errno;
        if (has_message())
            break;
        if (ready == 0)
            return ETIMEDOUT;
        if (descriptor.revents != POLLIN) {
            // OpenSM logs a failed receive and tries again at once, which would fill its disk.
            if (deadline == Time::max())
                ::poll(nullptr, 0, 100);
            return EIO;
        }
        const Lock lock(channel_->receiving.mutex);
        silence_bell();
    }
    return 0;
}

}  // namespace ibdk::umad
