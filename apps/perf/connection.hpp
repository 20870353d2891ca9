// The TCP connection over which a client and a server arrange their measurements.
#pragma once

#include <ibdk/clock.hpp>

#include "lib/base/file_descriptor.hpp"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace ibdk::perf {

/// Carries lines of text. While it waits it calls `meanwhile`, which keeps the adapter served.
/// Calls throw Error, also when a signal asks the program to stop.
class Connection {
public:
    using Meanwhile = std::function<void()>;

    /// Waits for one client. Port 0 is any free one; a note names it.
    static Connection accept(const std::string& address, std::uint16_t port, Meanwhile meanwhile);
    /// Keeps trying for a few seconds, in case the server is still starting.
    static Connection connect(const std::string& host, std::uint16_t port, Meanwhile meanwhile);

    void send(std::string line);
    /// Nothing if the other end has closed the connection. Fails at `deadline`.
    std::optional<std::string> receive(Clock::Duration deadline);

private:
    Connection(FileDescriptor socket, Meanwhile meanwhile) noexcept;

    FileDescriptor socket_;
    Meanwhile meanwhile_;
    std::string pending_;
};

}  // namespace ibdk::perf
