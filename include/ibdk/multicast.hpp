// A UD endpoint in the multicast groups of one partition, set up as IPoIB sets up its own.
#pragma once

#include <ibdk/sa.hpp>

namespace ibdk::multicast {

/// The partition's IPoIB broadcast group, ff12:401b:PKEY::ffff:ffff.
Gid broadcast_gid(Pkey pkey) noexcept;
/// The group that IPoIB uses for an IPv4 multicast address, given in host byte order.
Gid ipv4_gid(Pkey pkey, std::uint32_t address) noexcept;

struct EndpointConfig {
    Pkey pkey = default_pkey;  ///< found by value, whatever its index and membership
    /// If the port lacks the key, wait for it instead of throwing.
    bool wait_for_pkey = false;
    /// The group that gives the endpoint its Q_Key, and further groups their parameters. By
    /// default broadcast_gid(pkey).
    std::optional<Gid> primary;
    /// Create the primary group with these, if the subnet manager has not.
    std::optional<sa::GroupParameters> create;
    bool receive_own = false;   ///< its own multicast
    std::uint32_t depth = 255;  ///< packets, in each direction
};

struct Packet {
    std::span<const std::byte> payload;
    Gid mgid{};  ///< zeros for a packet sent to this endpoint's own QP
    Lid slid{};
    Qpn src_qpn{};
};

struct GroupStatus {
    bool joined = false;
    sa::MemberRecord record;  ///< while joined
    /// Why the latest attempt failed, in one line; empty if it did not.
    std::string problem;
};

/// Follows its key through the P_Key table: if that moves, the QP is rebuilt under the same
/// number; if it goes, the QP is reset and the groups are left, until it returns. The endpoint
/// belongs to the thread of its sa::Client, and must not outlive that. send() and receive() are
/// the data path; the other calls throw Error.
class Endpoint {
public:
    Endpoint(sa::Client& client, const EndpointConfig& config);
    ~Endpoint();
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;

    /// Call it after sa::Client::poll(). If the adapter refuses a step, the QP is rolled back to
    /// Reset, status() says why, and it is tried again a second later.
    void poll();

    /// Joins a further group once the primary one is joined, creating it if need be.
    void join(const Gid& mgid);
    void leave(const Gid& mgid);

    const Gid& primary() const noexcept;
    /// Of the primary group or one passed to join().
    GroupStatus status(const Gid& mgid) const;
    Qpn qpn() const noexcept;
    /// Where the key is now, if the QP is running.
    std::optional<std::uint16_t> pkey_index() const noexcept;

    /// Copies and sends payloads to a group, and returns how many it took; refusal() says why no
    /// more: `wrong_state` while the group is not joined, `bad_operands` above its MTU.
    [[nodiscard]] std::size_t send(const Gid& mgid,
                                   std::span<const std::span<const std::byte>> burst) noexcept;
    Refusal refusal() const noexcept;
    /// The payloads stay valid until the next receive() or poll().
    [[nodiscard]] std::size_t receive(std::span<Packet> out) noexcept;

private:
    struct State;

    std::unique_ptr<State> state_;
};

}  // namespace ibdk::multicast
