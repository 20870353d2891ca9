#pragma once

#include "apps/common/adapters.hpp"
#include "apps/testpmd/settings.hpp"
#include "apps/testpmd/test_port.hpp"

namespace ibdk::testpmd {

/// The ports and the lcores that poll them. The main lcore uses it. That lcore also has ports of
/// its own, port 0 among them, and serves the adapters' events, so it waits only by run_until().
class Testbed {
public:
    static constexpr std::uint32_t default_ring_size = 2 * Settings::max_window;

    /// `ring_size` is the number of MADs that each port's send and receive rings hold.
    Testbed(app::Adapters& adapters, unsigned lcore_count,
            std::uint32_t ring_size = default_ring_size);

    app::Adapters& adapters() const noexcept { return adapters_; }
    std::span<const std::unique_ptr<TestPort>> ports() const noexcept { return ports_; }
    std::size_t lcore_count() const noexcept { return loops_.size(); }
    PollLoop& main_loop() const noexcept { return *loops_.front(); }

    /// Polls for a round at least, and until `done`, which is asked every millisecond. Throws
    /// what any lcore has thrown.
    void run_until(const std::function<bool()>& done);
    /// Returns early on a signal.
    void run_for(Clock::Duration time);
    /// The ports that are Active, once no other is about to be; none after a signal.
    std::vector<TestPort*> wait_for_ports(Clock::Duration timeout);
    /// Rewrites a port's table with SMPs, while traffic goes on.
    void set_pkeys(const TestPort& port, std::span<const Pkey> table);

private:
    std::vector<mad::Service*> main_services() const;

    app::Adapters& adapters_;
    std::vector<std::unique_ptr<PollLoop>> loops_;
    std::vector<std::unique_ptr<TestPort>> ports_;
    std::vector<PollLoop::Task> tasks_;
    std::vector<std::unique_ptr<Lcore>> workers_;  // last, so they stop before anything goes
};

inline Clock::Duration seconds(double value) {
    return std::chrono::duration_cast<Clock::Duration>(std::chrono::duration<double>(value));
}

}  // namespace ibdk::testpmd
