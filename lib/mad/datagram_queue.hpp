// The UD QP of a multicast endpoint, with its buffers.
#pragma once

#include <ibdk/buffer.hpp>
#include <ibdk/multicast.hpp>

namespace ibdk::multicast {

class DatagramQueue {
public:
    static constexpr std::size_t max_payload = 4096;

    DatagramQueue(Device& device, Port& port, const EndpointConfig& config);

    QueuePair& qp() const noexcept { return *qp_; }
    /// Whether a completion has failed since start().
    bool faulted() const noexcept { return faulted_; }

    /// Takes the QP from Reset to RTS, with no Q_Key yet.
    void start(std::uint16_t pkey_index);
    /// Takes it back to Reset from wherever it is.
    void reset();

    /// Polls send completions.
    void reap() noexcept;
    std::size_t send(const Destination& to,
                     std::span<const std::span<const std::byte>> burst) noexcept;
    std::size_t receive(std::span<Packet> out) noexcept;

private:
    static constexpr std::size_t stride = 64 + max_payload;

    std::byte* slot(std::size_t index) const noexcept { return memory_.data() + index * stride; }
    void give_back(std::uint64_t index) noexcept;
    void refill() noexcept;

    Port& port_;
    std::uint32_t depth_;
    bool filter_own_;  ///< the adapter cannot block the QP's own multicast
    Gid own_gid_{};
    Buffer memory_;  ///< the receive slots, then the send slots
    std::shared_ptr<ProtectionDomain> pd_;
    std::shared_ptr<MemoryRegion> region_;
    std::shared_ptr<CompletionQueue> send_cq_;
    std::shared_ptr<CompletionQueue> recv_cq_;
    std::shared_ptr<QueuePair> qp_;
    std::vector<Receive> spare_;
    std::vector<Datagram> datagrams_;
    std::vector<WorkCompletion> completions_;
    std::uint64_t posted_ = 0;
    std::uint64_t completed_ = 0;
    bool faulted_ = false;
};

}  // namespace ibdk::multicast
