#include "sim/fabric/smi.hpp"

#include "lib/wire/crc.hpp"
#include "sim/fabric/fabric.hpp"
#include "sim/fabric/mad_packet.hpp"

namespace ibdk::sim {
namespace {

using wire::Smp;

/// Whether what leaves by `out` meets a chip, a capture, a fault or another process. Otherwise the
/// next node takes the SMP out of its packet, and nothing could tell that the CRCs are missing.
bool shows_crcs(const NodePort& out) noexcept {
    if (out.peer == nullptr || !out.link->plain())
        return true;
    const Node& next = *out.peer->node;
    return !next.is_switch() && static_cast<const AdapterNode&>(next).has_client();
}

/// One SMP on its way through one node. The rules' numbers are those that Linux's
/// drivers/infiniband/core/smi.c gives them. It is changed in the packet that will take it to the
/// next hop of a directed route, as that is where nearly every SMP goes.
class SmpVisit {
public:
    SmpVisit(NodePort& in, const wire::PacketView& packet) noexcept
        : in_(in),
          node_(*in.node),
          end_(node_.end_port(in)),
          packet_(packet),
          next_(make_directed_smp(end_, packet.payload().first<wire::mad_size>())),
          smp_(Smp::at(&next_->bytes[smp_offset])),
          pointer_(Smp::at(packet.payload().data()).get(Smp::hop_pointer)),
          count_(Smp::at(packet.payload().data()).get(Smp::hop_count)) {}

    void run() noexcept {
        const std::uint8_t mgmt_class = smp_[Smp::header].get(wire::MadHeader::mgmt_class);
        if (mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED) {
            if (ask_agent())
                reply_by_lid();
        } else if (mgmt_class != UMAD_CLASS_SUBN_DIRECTED_ROUTE) {
            drop(DropReason::malformed);
        } else if (count_ >= smp_[Smp::initial_path].size() || pointer_ > count_ + 1) {
            drop(DropReason::bad_directed_route);
        } else if (smp_.get(Smp::returning)) {
            go_back();
        } else {
            go_on();
        }
    }

private:
    void go_on() noexcept {
        if (pointer_ >= 1 && pointer_ <= count_)
            smp_[Smp::return_path][pointer_] = in_.number;
        // C14-9:1, where a LID-routed part has led to this switch, and C14-9:2.
        if (pointer_ < count_)
            return pass_on(pointer_ + 1, smp_[Smp::initial_path][pointer_ + 1]);
        // C14-9:3.
        const Lid destination = smp_.get(Smp::dr_dlid);
        if (pointer_ == count_ && destination != permissive_lid)
            return pass_on_by_lid(count_ + 1, destination);
        // C14-9:4.
        smp_.set(Smp::hop_pointer, count_ + 1);
        if (ask_agent())
            reply_directed();
    }

    void go_back() noexcept {
        // C14-13:1 and C14-13:2.
        if (pointer_ >= 2)
            return pass_on(pointer_ - 1, smp_[Smp::return_path][pointer_ - 1]);
        // C14-13:3.
        const Lid source = smp_.get(Smp::dr_slid);
        if (pointer_ == 1 && source != permissive_lid)
            return pass_on_by_lid(0, source);
        // A response for a subnet manager, and none runs here.
        drop(DropReason::no_agent);
    }

    void pass_on(unsigned pointer, unsigned out) noexcept {
        if (!node_.is_switch() || out == 0 || out > node_.port_count())
            return drop(DropReason::bad_directed_route);
        smp_.set(Smp::hop_pointer, pointer);
        if (shows_crcs(node_.port(out)))
            wire::seal(next_->wire());
        node_.fabric().transmit(node_.port(out), std::move(next_));
    }

    void pass_on_by_lid(unsigned pointer, Lid dlid) noexcept {
        if (!node_.is_switch() || dlid >= first_multicast_lid)
            return drop(DropReason::bad_directed_route);
        smp_.set(Smp::hop_pointer, pointer);
        node_.fabric().send(end_, make_smp(end_, dlid, end_.lid(), smp_.bytes()));
    }

    /// Returns whether `smp_` has become a reply.
    bool ask_agent() noexcept {
        if (node_.muted) {
            drop(DropReason::muted);
            return false;
        }
        const MadVerdict verdict = node_.process_mad(in_.number, smp_.bytes(), smp_.bytes(),
                                                     {packet_.lrh().get(wire::Lrh::slid)});
        if (verdict == MadVerdict::declined)
            drop(DropReason::no_agent);
        return verdict == MadVerdict::replied;
    }

    void reply_by_lid() noexcept {
        node_.fabric().send(end_, make_reply(end_, packet_, default_pkey, smp_.bytes()));
    }

    void reply_directed() noexcept {
        if (smp_.get(Smp::dr_dlid) != permissive_lid)
            return reply_by_lid();
        if (count_ == 0) {
            smp_.set(Smp::hop_pointer, 0);
            if (smp_.get(Smp::dr_slid) != permissive_lid)
                return reply_by_lid();
            return drop(DropReason::bad_directed_route);
        }
        smp_.set(Smp::hop_pointer, count_);
        node_.fabric().send(in_, std::move(next_));
    }

    void drop(DropReason reason) noexcept { node_.fabric().drop(end_, reason, packet_.bytes()); }

    NodePort& in_;
    Node& node_;
    NodePort& end_;
    const wire::PacketView& packet_;
    PacketPtr next_;
    Smp& smp_;
    unsigned pointer_;
    unsigned count_;
};

}  // namespace

void handle_smp(NodePort& in, const wire::PacketView& packet) noexcept {
    SmpVisit(in, packet).run();
}

}  // namespace ibdk::sim
