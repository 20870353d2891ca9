#pragma once

#include <ibdk/poll.hpp>

#include "apps/testpmd/engine.hpp"
#include "apps/testpmd/responder.hpp"

#include <atomic>

namespace ibdk::testpmd {

/// A port, and all that its lcore does with it. It answers requests for as long as it lives.
/// Other threads may use the members that say so, and reach the rest through loop().call().
class TestPort {
public:
    TestPort(unsigned id, std::shared_ptr<Device> device, Port& port, PollLoop& loop,
             std::uint32_t ring_size);

    // Any thread.
    unsigned id() const noexcept { return id_; }
    const std::shared_ptr<Device>& device() const noexcept { return device_; }
    Port& port() const noexcept { return port_; }
    PollLoop& loop() const noexcept { return loop_; }
    bool busy() const noexcept { return busy_.load(std::memory_order_acquire); }
    /// When it last ceased to be busy().
    Clock::Duration idle_since() const noexcept { return idle_since_.load(); }
    std::uint64_t received() const noexcept { return received_.load(std::memory_order_relaxed); }
    Totals totals();
    /// Every counter that there is of the port, its MAD service and its adapter.
    Counters extended_counters();
    std::vector<mad::QpInfo> management_qps();

    // The owner.
    mad::Service& service() noexcept { return service_; }
    Statistics& statistics() noexcept { return statistics_; }
    Engine* engine() const noexcept { return engine_.get(); }
    void set_engine(std::unique_ptr<Engine> engine);
    /// Call it after giving the engine work.
    void update_status() noexcept;

private:
    std::size_t poll();
    Counters completed_by_pkey() const;

    unsigned id_;
    std::shared_ptr<Device> device_;
    Port& port_;
    PollLoop& loop_;
    Statistics statistics_;
    mad::Service service_;
    Responder test_responder_;
    Responder ibping_responder_;
    std::unique_ptr<Engine> engine_;
    std::atomic<bool> busy_{false};
    std::atomic<Clock::Duration> idle_since_{};
    std::atomic<std::uint64_t> received_{0};
    std::vector<PollLoop::Task> tasks_;
};

}  // namespace ibdk::testpmd
