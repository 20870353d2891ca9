#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace ibdk::driver {

/// Finds an object by the number that the adapter gave it, in two loads. It owns none of them,
/// and belongs to one thread.
template <class Object>
class NumberMap {
public:
    Object* find(std::uint32_t number) const noexcept {
        const std::size_t leaf = number / leaf_size;
        return leaf < leaves_.size() && leaves_[leaf] ? (*leaves_[leaf])[number % leaf_size]
                                                      : nullptr;
    }

    void insert(std::uint32_t number, Object& object) {
        const std::size_t leaf = number / leaf_size;
        if (leaf >= leaves_.size())
            leaves_.resize(leaf + 1);
        if (!leaves_[leaf])
            leaves_[leaf] = std::make_unique<Leaf>();
        (*leaves_[leaf])[number % leaf_size] = &object;
    }

    void erase(std::uint32_t number) noexcept {
        if (find(number) != nullptr)
            (*leaves_[number / leaf_size])[number % leaf_size] = nullptr;
    }

private:
    static constexpr std::size_t leaf_size = 1024;
    using Leaf = std::array<Object*, leaf_size>;

    std::vector<std::unique_ptr<Leaf>> leaves_;
};

}  // namespace ibdk::driver
