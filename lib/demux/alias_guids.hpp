// The GUIDs that the SA gives a port beside its own, one for each slave.
#pragma once

#include <ibdk/sa.hpp>

#include <atomic>
#include <map>

namespace ibdk::demux {

class AliasGuids {
public:
    explicit AliasGuids(sa::Client& client);

    /// The subnet manager then writes or clears that entry of the port's GUID table.
    void want(std::uint8_t index, bool wanted);
    void poll();
    /// Whether none is being given back.
    bool idle() const noexcept;

private:
    struct Alias {
        bool wanted = false;
        bool held = false;  ///< as far as we know
        bool stale = true;  ///< to be asked for
        Guid guid{};        ///< asked for again from a new manager, so that the GID stays
        bool busy = false;
        Clock::Duration due{};
    };

    void ask(std::uint8_t index, const std::shared_ptr<Alias>& alias, const PortState& port);

    sa::Client& client_;
    Clock& clock_;
    /// Shared with queries, whose callbacks may come after this has gone.
    std::map<std::uint8_t, std::shared_ptr<Alias>> aliases_;
    std::shared_ptr<std::atomic<bool>> manager_changed_;
    Subscription subscription_;
};

}  // namespace ibdk::demux
