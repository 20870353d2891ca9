// Objects that keep what they depend on alive.
#pragma once

#include <memory>
#include <utility>

namespace ibdk::driver {

/// Makes an Object that holds on to `kept` until the last of its bases has been destroyed,
/// which a member of the Object could not do.
template <class Object, class... Args>
std::shared_ptr<Object> make_keeping(std::shared_ptr<const void> kept, Args&&... arguments) {
    struct Pair {
        explicit Pair(std::shared_ptr<const void> dependency, Args&&... forwarded)
            : kept(std::move(dependency)), object(std::forward<Args>(forwarded)...) {}

        std::shared_ptr<const void> kept;
        Object object;
    };
    const auto pair = std::make_shared<Pair>(std::move(kept), std::forward<Args>(arguments)...);
    return {pair, &pair->object};
}

}  // namespace ibdk::driver
