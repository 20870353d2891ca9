// Packets that follow one another from the same port with the same headers.
#pragma once

#include "sim/fabric/packet_pool.hpp"

namespace ibdk::sim {

/// While a chip does nothing but send, no table or state in the fabric changes. So a packet that
/// agrees with the one before in all that links and switches look at passes the same checks and
/// takes the same way. This remembers that way.
class Train {
public:
    /// For as long as it lives, its owner only sends.
    class Run {
    public:
        explicit Run(Train& train) noexcept : train_(train) { train.running_ = true; }
        ~Run() {
            train_.running_ = false;
            train_.source_ = nullptr;
        }
        Run(const Run&) = delete;
        Run& operator=(const Run&) = delete;

    private:
        Train& train_;
    };

    /// The LRH, and the start of the BTH with the P_Key.
    struct Headers {
        explicit Headers(const Packet& packet) noexcept {
            std::memcpy(&lrh, packet.bytes.data(), sizeof lrh);
            std::memcpy(&bth, packet.bytes.data() + sizeof lrh, sizeof bth);
        }
        Headers() noexcept = default;
        bool operator==(const Headers&) const noexcept = default;

        std::uint64_t lrh = 0;
        std::uint32_t bth = 0;
    };

    bool carries(const NodePort& source, const Packet& packet) const noexcept {
        return source_ == &source && headers_ == Headers(packet);
    }
    /// The ports by which its packets leave each node.
    std::span<NodePort* const> way() const noexcept { return std::span(way_).first(length_); }

    void start() noexcept {
        source_ = nullptr;
        length_ = 0;
    }
    void pass(NodePort& out) noexcept {
        if (length_++ < way_.size())
            way_[length_ - 1] = &out;
    }
    /// A packet that was sent with `headers` has reached the end of the ports passed since
    /// start(), over plain links.
    void arrive(const NodePort& source, const Headers& headers, Packet& packet) noexcept {
        if (running_ && length_ <= way_.size() && headers == Headers(packet) &&
            packet.lrh().get(wire::Lrh::lnh) == wire::NextHeader::local) {
            source_ = &source;
            headers_ = headers;
        }
    }

private:
    bool running_ = false;
    const NodePort* source_ = nullptr;
    Headers headers_;
    std::size_t length_ = 0;
    std::array<NodePort*, 8> way_{};
};

}  // namespace ibdk::sim
