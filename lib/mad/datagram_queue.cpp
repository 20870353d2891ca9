#include "lib/mad/datagram_queue.hpp"

#include "lib/base/fail.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ibdk::multicast {
namespace {

std::uint32_t checked_depth(const Device& device, std::uint32_t depth) {
    if (const std::uint32_t most = device.info().limits.max_qp_wr; depth == 0 || depth > most)
        reject("multicast endpoint: the depth is {}, and must be from 1 to {}", depth, most);
    return depth;
}

}  // namespace

DatagramQueue::DatagramQueue(Device& device, Port& port, const EndpointConfig& config)
    : port_(port),
      depth_(checked_depth(device, config.depth)),
      filter_own_(!config.receive_own && !device.info().capabilities.block_multicast_loopback),
      memory_(2 * stride * depth_, device.info().numa_node),
      pd_(device.create_pd()),
      region_(pd_->register_memory(memory_.bytes(), IBV_ACCESS_LOCAL_WRITE)),
      send_cq_(device.create_cq(depth_)),
      recv_cq_(device.create_cq(depth_)),
      qp_(device.create_qp({
          .type = QpType::ud,
          .pd = pd_,
          .send_cq = send_cq_,
          .recv_cq = recv_cq_,
          .cap =
              {.max_send_wr = depth_, .max_recv_wr = depth_, .max_send_sge = 1, .max_recv_sge = 1},
          .block_multicast_loopback = !config.receive_own && !filter_own_,
      })),
      datagrams_(depth_),
      completions_(depth_) {
    spare_.reserve(depth_);
}

void DatagramQueue::start(std::uint16_t pkey_index) {
    own_gid_ = port_.state()->gids.at(0);
    qp_->modify({.qp_state = IBV_QPS_INIT, .pkey_index = pkey_index, .port_num = port_.number()},
                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (std::uint32_t index = 0; index < depth_; ++index)
        give_back(index);
    refill();
    qp_->modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

void DatagramQueue::reset() {
    spare_.clear();
    posted_ = completed_ = 0;
    faulted_ = false;
    qp_->modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
}

void DatagramQueue::give_back(std::uint64_t index) noexcept {
    spare_.push_back({region_->sge({slot(index) + 64 - grh_size, grh_size + max_payload}), index});
}

void DatagramQueue::refill() noexcept {
    if (!spare_.empty())
        spare_.erase(spare_.begin(), spare_.begin() + qp_->post_receive(spare_));
}

void DatagramQueue::reap() noexcept {
    if (posted_ == completed_)
        return;
    for (const auto& done : std::span(completions_).first(send_cq_->poll_burst(completions_))) {
        completed_ = done.wr_id + 1;
        faulted_ |= done.status != IBV_WC_SUCCESS;
    }
}

std::size_t DatagramQueue::send(const Destination& to,
                                std::span<const std::span<const std::byte>> burst) noexcept {
    reap();
    const std::size_t count = std::min<std::size_t>(burst.size(), depth_ - (posted_ - completed_));
    if (count == 0 || faulted_)
        return 0;
    for (std::size_t index = 0; index < count; ++index) {
        std::byte* const copy = slot(depth_ + (posted_ + index) % depth_);
        std::ranges::copy(burst[index], copy);
        datagrams_[index] = {region_->sge({copy, burst[index].size()}), posted_ + index, to};
    }
    datagrams_[count - 1].flags = IBV_SEND_SIGNALED;
    const std::size_t taken = qp_->post_send(std::span(datagrams_).first(count));
    posted_ += taken;
    faulted_ = taken < count;
    return taken;
}

std::size_t DatagramQueue::receive(std::span<Packet> out) noexcept {
    refill();
    const std::span room = std::span(completions_).first(std::min<std::size_t>(out.size(), depth_));
    std::size_t count = 0;
    for (const WorkCompletion& done : room.first(recv_cq_->poll_burst(room))) {
        if (done.status != IBV_WC_SUCCESS) {
            faulted_ = true;
            continue;
        }
        give_back(done.wr_id);
        const std::byte* const payload = slot(done.wr_id) + 64;
        ibv_grh grh{};
        if ((done.flags & IBV_WC_GRH) != 0)
            std::memcpy(&grh, payload - grh_size, sizeof grh);
        const Gid mgid = grh.dgid.raw[0] == 0xff ? std::bit_cast<Gid>(grh.dgid) : Gid{};
        if (filter_own_ && mgid != Gid{} && done.src_qpn == qp_->number() &&
            std::bit_cast<Gid>(grh.sgid) == own_gid_)
            continue;
        out[count++] = {{payload, done.byte_len - grh_size}, mgid, done.slid, done.src_qpn};
    }
    return count;
}

}  // namespace ibdk::multicast
