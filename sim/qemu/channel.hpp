// A byte stream to QEMU that never blocks.
#pragma once

#include "lib/base/file_descriptor.hpp"

#include <poll.h>

#include <optional>
#include <string>
#include <string_view>

namespace ibdk::sim::qemu {

/// Our end of a socket pair, and the end that QEMU inherits.
struct SocketPair {
    /// Throws Error.
    SocketPair();

    FileDescriptor ours;
    FileDescriptor theirs;
};

/// QEMU stops serving all of its sockets while a register access awaits our reply, so waiting
/// on any one of them could deadlock. What cannot be sent yet is kept.
class Channel {
public:
    explicit Channel(FileDescriptor socket) noexcept : socket_(std::move(socket)) {}

    /// What to poll for. Once the stream has ended, nothing.
    pollfd interest(bool reading = true) const noexcept;
    /// Sends what it can, and appends what has arrived to input(). Returns whether anything did.
    bool exchange(bool reading = true);

    void send(std::string_view bytes);
    std::size_t unsent() const noexcept { return output_.size(); }
    /// The caller erases what it has used.
    std::string& input() noexcept { return input_; }
    /// Removes a line from the input, if a whole one is there, and returns it without its end.
    std::optional<std::string> take_line();

private:
    void flush();

    FileDescriptor socket_;
    std::string input_;
    std::string output_;
};

}  // namespace ibdk::sim::qemu
