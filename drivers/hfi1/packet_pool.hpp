// The buffers in which packets are built, and from which the chip takes them.
#pragma once

#include "drivers/hfi1/list.hpp"
#include "lib/driver/dma.hpp"

#include <array>
#include <vector>

namespace ibdk::hfi1 {

class Channel;
struct Flow;

inline constexpr std::uint32_t largest_payload = 8192;

struct Packet {
    /// In front of the transport's headers, for the control word and a 16B header.
    static constexpr std::size_t headroom = 64;
    static constexpr std::size_t buffer_size = headroom + largest_payload + 192;

    std::byte* buffer = nullptr;
    Iova iova{};

    // The control word and what follows it, once the packet is framed.
    std::uint16_t offset = 0;
    std::uint16_t size = 0;

    /// While it waits: its sender, if that is still there, and what must leave before it.
    Flow* flow = nullptr;
    Channel* earlier = nullptr;
    std::uint64_t earlier_count = 0;
    bool urgent = false;
    /// When it is looped back: the QP that must not hear it, or 0.
    Qpn deaf{};
    Links<Packet> links;

    std::byte* start() const noexcept { return buffer + offset; }
};

using PacketList = List<Packet, &Packet::links>;

class PacketPool {
public:
    explicit PacketPool(driver::Bus& bus)
        : memory_(bus, count * Packet::buffer_size), packets_(count) {
        for (std::size_t index = 0; index < count; ++index) {
            packets_[index].buffer = memory_.data() + index * Packet::buffer_size;
            packets_[index].iova = memory_.iova() + index * Packet::buffer_size;
            give_back(packets_[index]);
        }
    }

    /// The packet that take() gives next, or null. The last few are kept for SMPs, which must
    /// get through however congested the data VLs are.
    Packet* peek(bool for_smp) const noexcept {
        return free_count_ > reserve || (for_smp && free_count_ != 0) ? free_[free_count_ - 1]
                                                                      : nullptr;
    }
    Packet& take() noexcept { return *free_[--free_count_]; }
    /// The latest to return is the next to be used, while it is still in the cache.
    void give_back(Packet& packet) noexcept { free_[free_count_++] = &packet; }

private:
    static constexpr std::size_t count = 256;
    static constexpr std::size_t reserve = 8;

    driver::DmaBuffer memory_;
    std::vector<Packet> packets_;
    std::array<Packet*, count> free_{};
    std::size_t free_count_ = 0;
};

}  // namespace ibdk::hfi1
