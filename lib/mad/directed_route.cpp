#include "lib/mad/directed_route.hpp"

namespace ibdk::mad {
namespace {

constexpr unsigned max_hops = 63;

bool permissive(Lid lid) noexcept {
    return lid == permissive_lid;
}

bool permissive(std::uint32_t lid) noexcept {
    return lid == wire::opa::permissive_lid_32;
}

template <class Smp>
Heading depart_outbound(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (pointer == count + 1)
        return Heading::local;
    // The path starts LID-routed: the switch at the end of that part takes the first hop.
    if (!permissive(smp.get(Smp::dr_slid)))
        return Heading::wire;
    if (pointer == count) {
        smp.set(Smp::hop_pointer, pointer + 1);
        return permissive(smp.get(Smp::dr_dlid)) ? Heading::local : Heading::invalid;
    }
    if (pointer != 0 || smp[Smp::initial_path][1] != port)
        return Heading::invalid;
    smp.set(Smp::hop_pointer, 1);
    return Heading::wire;
}

template <class Smp>
Heading depart_returning(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (pointer == 0)
        return Heading::local;
    if (!permissive(smp.get(Smp::dr_dlid)))
        return Heading::wire;
    if (count != 0 && pointer == count + 1) {
        smp.set(Smp::hop_pointer, count);
        return smp[Smp::return_path][count] == port ? Heading::wire : Heading::invalid;
    }
    if (pointer != 1 || !permissive(smp.get(Smp::dr_slid)))
        return Heading::invalid;
    smp.set(Smp::hop_pointer, 0);
    return Heading::local;
}

template <class Smp>
Heading depart(Smp& smp, std::uint8_t port) noexcept {
    if (smp.get(Smp::hop_count) > max_hops)
        return Heading::invalid;
    return smp.get(Smp::returning) ? depart_returning(smp, port) : depart_outbound(smp, port);
}

template <class Smp>
bool arrive(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (count > max_hops)
        return false;
    if (smp.get(Smp::returning)) {
        if (pointer != 1 || !permissive(smp.get(Smp::dr_slid)))
            return pointer == 0;
        smp.set(Smp::hop_pointer, 0);
        return true;
    }
    if (pointer != count || !permissive(smp.get(Smp::dr_dlid)))
        return pointer == count + 1;
    if (count != 0)
        smp[Smp::return_path][count] = port;
    smp.set(Smp::hop_pointer, count + 1);
    return true;
}

}  // namespace

Heading route_departure(std::span<std::byte> smp, std::uint8_t port) noexcept {
    if (!wire::opa::is_opa(wire::MadHeader::at(smp.data())))
        return depart(wire::Smp::at(smp.data()), port);
    return smp.size() < wire::opa::Smp::size ? Heading::invalid
                                             : depart(wire::opa::Smp::at(smp.data()), port);
}

bool route_arrival(std::span<std::byte> smp, std::uint8_t port) noexcept {
    if (!wire::opa::is_opa(wire::MadHeader::at(smp.data())))
        return arrive(wire::Smp::at(smp.data()), port);
    return smp.size() >= wire::opa::Smp::size && arrive(wire::opa::Smp::at(smp.data()), port);
}

}  // namespace ibdk::mad
