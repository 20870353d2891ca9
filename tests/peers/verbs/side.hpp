// One end of a connection, on either ibdk or libibverbs, behind the same few calls.
#pragma once

#include <ibdk/device.hpp>

#include <memory>
#include <optional>
#include <vector>

namespace ibdk::test {

inline constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t queue_depth = 32;
inline constexpr ibv_qp_cap queue_sizes{queue_depth, queue_depth, 3, 3, 64};

/// With XRC a side has a QP for each role, and receives through an SRQ. Otherwise the two roles
/// are one QP's.
enum class Role : std::uint8_t { sender, receiver };

/// Calls throw when they fail. The QPs start in RESET.
class Side {
public:
    virtual ~Side() = default;

    virtual void modify(Role role, ibv_qp_attr attr, int mask) = 0;
    virtual void post_send(const SendRequest& request) = 0;
    virtual void post_receive(const ScatterReceive& request) = 0;
    virtual std::optional<WorkCompletion> poll(Role role) = 0;

    std::vector<std::byte> memory = std::vector<std::byte>(32 << 10);
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
    Lid lid{};
    Gid gid{};
    Qpn sender{};
    Qpn receiver{};
    std::uint32_t srqn = 0;
};

/// `type` is xrc_send for XRC.
std::unique_ptr<Side> open_ibdk_side(Device& device, QpType type);
/// On the first adapter that the kernel drives.
std::unique_ptr<Side> open_verbs_side(QpType type);

}  // namespace ibdk::test
