// What a port does during a run.
#pragma once

#include <ibdk/port.hpp>

#include <span>
#include <vector>

namespace ibdk::testpmd {

/// Made, used and destroyed on the lcore that owns its port.
class Engine {
public:
    virtual ~Engine() = default;

    /// Returns how much it did.
    virtual std::size_t poll() = 0;
    /// Begins no more transactions.
    virtual void halt() noexcept = 0;
    /// Whether it has transactions under way, or more to begin.
    virtual bool busy() const noexcept = 0;
};

/// The port's own key in each partition of `wanted`, or with none wanted in each that it is in.
/// A partition that it is not in keeps the key given.
inline std::vector<Pkey> own_keys(const PkeyTable& table, std::span<const Pkey> wanted) {
    std::vector<Pkey> keys;
    for (const Pkey pkey : wanted)
        keys.push_back(table.find(pkey) ? table.at(*table.find(pkey)) : pkey);
    for (std::size_t index = 0; wanted.empty() && index < table.entries().size(); ++index)
        if (table.at(index).valid() && table.find(table.at(index)) == index)
            keys.push_back(table.at(index));
    return keys;
}

}  // namespace ibdk::testpmd
