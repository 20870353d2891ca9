#include "lib/wire/packet.hpp"

namespace ibdk::wire {

bool PacketView::has_sound_grh(std::span<const std::byte> packet) noexcept {
    if (packet.size() < min_packet_size + Grh::size)
        return false;
    const Grh& grh = Grh::at(packet.data() + Lrh::size);
    return grh.get(Grh::ip_version) == Grh::version &&
           grh.get(Grh::next_header) == Grh::next_is_bth &&
           grh.get(Grh::payload_length) == packet.size() - Lrh::size - Grh::size - vcrc_size;
}

void PacketBuilder::write_grh(Grh& to, const Grh& fields, std::size_t packet_size) noexcept {
    to = Grh(fields)
             .set(Grh::ip_version, Grh::version)
             .set(Grh::next_header, Grh::next_is_bth)
             .set(Grh::payload_length, packet_size - Lrh::size - Grh::size - vcrc_size);
}

}  // namespace ibdk::wire
