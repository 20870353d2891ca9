// An end port's part in directed routing. The rules are C14-9 and C14-13 of the IBA, as Linux's
// core/smi.c applies them; an adapter never forwards, so those for switches are left out.
#pragma once

#include "lib/wire/mad.hpp"

namespace ibdk::mad {

enum class Route : std::uint8_t { invalid, wire, local };

/// Advances the hop pointer of an SMP that is sent from `port`, and says where it goes.
Route route_departure(wire::Smp& smp, std::uint8_t port) noexcept;

/// Records the last hop of an SMP that came in at `port`. False if its path does not end here.
bool route_arrival(wire::Smp& smp, std::uint8_t port) noexcept;

}  // namespace ibdk::mad
