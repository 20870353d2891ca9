#include "lib/mad/directed_route.hpp"

namespace ibdk::mad {
namespace {

using wire::Smp;

constexpr unsigned max_hops = 63;

Route depart_outbound(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (pointer == count + 1)
        return Route::local;
    // The path starts LID-routed: the switch at the end of that part takes the first hop.
    if (smp.get(Smp::dr_slid) != permissive_lid)
        return Route::wire;
    if (pointer == count) {
        smp.set(Smp::hop_pointer, pointer + 1);
        return smp.get(Smp::dr_dlid) == permissive_lid ? Route::local : Route::invalid;
    }
    if (pointer != 0 || smp[Smp::initial_path][1] != port)
        return Route::invalid;
    smp.set(Smp::hop_pointer, 1);
    return Route::wire;
}

Route depart_returning(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (pointer == 0)
        return Route::local;
    if (smp.get(Smp::dr_dlid) != permissive_lid)
        return Route::wire;
    if (count != 0 && pointer == count + 1) {
        smp.set(Smp::hop_pointer, count);
        return smp[Smp::return_path][count] == port ? Route::wire : Route::invalid;
    }
    if (pointer != 1 || smp.get(Smp::dr_slid) != permissive_lid)
        return Route::invalid;
    smp.set(Smp::hop_pointer, 0);
    return Route::local;
}

}  // namespace

Route route_departure(Smp& smp, std::uint8_t port) noexcept {
    if (smp.get(Smp::hop_count) > max_hops)
        return Route::invalid;
    return smp.get(Smp::returning) ? depart_returning(smp, port) : depart_outbound(smp, port);
}

bool route_arrival(Smp& smp, std::uint8_t port) noexcept {
    const unsigned count = smp.get(Smp::hop_count);
    const unsigned pointer = smp.get(Smp::hop_pointer);
    if (count > max_hops)
        return false;
    if (smp.get(Smp::returning)) {
        if (pointer != 1 || smp.get(Smp::dr_slid) != permissive_lid)
            return pointer == 0;
        smp.set(Smp::hop_pointer, 0);
        return true;
    }
    if (pointer != count || smp.get(Smp::dr_dlid) != permissive_lid)
        return pointer == count + 1;
    if (count != 0)
        smp[Smp::return_path][count] = port;
    smp.set(Smp::hop_pointer, count + 1);
    return true;
}

}  // namespace ibdk::mad
