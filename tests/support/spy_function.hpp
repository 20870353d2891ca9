// A PCI function that passes everything on to another, and notes what a driver does with it.
#pragma once

#include <ibdk/error.hpp>
#include <ibdk/pci.hpp>

#include <list>
#include <memory>
#include <vector>

namespace ibdk::test {

struct Observations {
    struct Write {
        std::size_t offset;  ///< in its BAR
        std::size_t size;

        bool operator==(const Write&) const = default;
    };

    std::vector<Write> writes;
    long dma_mappings = 0;
    /// The number of the call to map_dma() that fails, counting from 1; 0 for none.
    long failing_mapping = 0;
};

class SpyFunction final : public pci::Function {
public:
    SpyFunction(std::unique_ptr<pci::Function> inner, Observations& seen)
        : inner_(std::move(inner)), seen_(seen) {}

    std::string name() const override { return inner_->name(); }
    int numa_node() const override { return inner_->numa_node(); }
    Clock& clock() const noexcept override { return inner_->clock(); }
    std::uint32_t read_config(unsigned offset, unsigned width) override {
        return inner_->read_config(offset, width);
    }
    void write_config(unsigned offset, unsigned width, std::uint32_t value) override {
        inner_->write_config(offset, width, value);
    }
    void reset() override { inner_->reset(); }
    std::size_t bar_size(unsigned bar) const override { return inner_->bar_size(bar); }
    std::string write_combining_obstacle() const override {
        return inner_->write_combining_obstacle();
    }

    pci::Registers map(unsigned bar, std::size_t offset, std::size_t length) override {
        return watch(inner_->map(bar, offset, length), offset);
    }

    std::optional<pci::Registers> map_write_combining(unsigned bar, std::size_t offset,
                                                      std::size_t length) override {
        const auto registers = inner_->map_write_combining(bar, offset, length);
        return registers ? std::optional(watch(*registers, offset)) : std::nullopt;
    }

    Iova map_dma(std::span<const std::byte> memory, bool writable) override {
        if (++mappings_tried_ == seen_.failing_mapping)
            throw Error(std::errc::not_enough_memory, "the test refuses this mapping");
        ++seen_.dma_mappings;
        return inner_->map_dma(memory, writable);
    }

    void unmap_dma(std::span<const std::byte> memory, Iova iova) noexcept override {
        --seen_.dma_mappings;
        inner_->unmap_dma(memory, iova);
    }

private:
    struct Window final : pci::RegisterAccess {
        Window(const pci::Registers& registers, std::size_t start, Observations& observations)
            : inner(registers), base(start), seen(observations) {}

        void read(std::size_t offset, std::span<std::byte> value) noexcept override {
            const std::uint64_t word =
                value.size() == 4 ? inner.read32(offset) : inner.read64(offset);
            __builtin_memcpy(value.data(), &word, value.size());
        }

        void write(std::size_t offset, std::span<const std::byte> value) noexcept override {
            seen.writes.push_back({base + offset, value.size()});
            if (value.size() == pci::Registers::block_size)
                return inner.write_block(offset, value.data());
            std::uint64_t word = 0;
            __builtin_memcpy(&word, value.data(), value.size());
            if (value.size() == 4)
                inner.write32(offset, static_cast<std::uint32_t>(word));
            else
                inner.write64(offset, word);
        }

        pci::Registers inner;
        std::size_t base;
        Observations& seen;
    };

    pci::Registers watch(const pci::Registers& registers, std::size_t base) {
        return {windows_.emplace_back(registers, base, seen_), 0};
    }

    std::unique_ptr<pci::Function> inner_;
    Observations& seen_;
    std::list<Window> windows_;
    long mappings_tried_ = 0;
};

}  // namespace ibdk::test
