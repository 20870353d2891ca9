// An adapter with a MAD service, on an Active port, that is fed MADs from the wire.
#pragma once

#include <ibdk/mad.hpp>

#include "tests/fuzz/target.hpp"
#include "tests/support/testbed.hpp"

#include <optional>

namespace ibdk::fuzz {

class MadHost {
public:
    // The flags of deliver().
    static constexpr std::uint8_t global = 1;
    static constexpr std::uint8_t limited = 2;
    static constexpr std::uint8_t then_wait = 4;
    /// Takes the TID of the request that the top four bits count.
    static constexpr std::uint8_t answers = 8;

    explicit MadHost(const std::string& chip);

    mad::Service& service() noexcept { return *service_; }
    /// Where the MADs come from. It never answers by itself.
    mad::Address peer() { return {.ah = {.dlid = peer_lid_}, .pkey = default_pkey}; }

    /// An InfiniBand MAD is padded or cut to its size.
    void deliver(std::uint8_t flags, Bytes mad);
    /// Lets time pass, then polls until nothing happens.
    void run_for(Clock::Duration time);
    /// Ends an input, and returns whether the port still answers as it did at first.
    bool finish();

    /// Called in every round of polling.
    std::function<std::size_t()> also_poll;

private:
    test::Testbed bed_;
    Lid peer_lid_{};
    Lid lid_{};
    std::optional<mad::Service> service_;
    std::vector<std::uint64_t> request_tids_;
    std::shared_ptr<mad::Snooper> snooper_;
};

/// A MAD that is zero after its common header.
Bytes make_mad(std::uint8_t mgmt_class, std::uint8_t method, std::uint16_t attribute = 0);

}  // namespace ibdk::fuzz
