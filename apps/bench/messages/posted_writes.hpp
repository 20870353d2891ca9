// A PCI function whose register writes can be held up, as on their way along a bus.
#pragma once

#include <ibdk/pci.hpp>

#include <array>
#include <cstring>
#include <list>
#include <memory>
#include <vector>

namespace ibdk::bench {

/// A model looks at a doorbell inside the write. With this between them, none of a model's code
/// runs while the driver is timed. Writes keep their order, and a read waits for them.
class PostedWrites final : public pci::Function {
public:
    explicit PostedWrites(std::unique_ptr<pci::Function> inner) : inner_(std::move(inner)) {}

    /// Firmware commands need their writes to arrive at once.
    void hold(bool holding) noexcept {
        holding_ = holding;
        deliver();
    }

    void deliver() noexcept {
        for (const Write& write : held_)
            write.arrive();
        held_.clear();
    }

    pci::Registers map(unsigned bar, std::size_t offset, std::size_t length) override {
        return delay(inner_->map(bar, offset, length));
    }

    std::optional<pci::Registers> map_write_combining(unsigned bar, std::size_t offset,
                                                      std::size_t length) override {
        if (const auto registers = inner_->map_write_combining(bar, offset, length))
            return delay(*registers);
        return std::nullopt;
    }

    std::string name() const override { return inner_->name(); }
    int numa_node() const override { return inner_->numa_node(); }
    Clock& clock() const noexcept override { return inner_->clock(); }
    std::uint32_t read_config(unsigned at, unsigned width) override {
        return inner_->read_config(at, width);
    }
    void write_config(unsigned at, unsigned width, std::uint32_t value) override {
        inner_->write_config(at, width, value);
    }
    void reset() override { inner_->reset(); }
    std::size_t bar_size(unsigned bar) const override { return inner_->bar_size(bar); }
    std::string write_combining_obstacle() const override {
        return inner_->write_combining_obstacle();
    }
    Iova map_dma(std::span<const std::byte> memory, bool writable) override {
        return inner_->map_dma(memory, writable);
    }
    void unmap_dma(std::span<const std::byte> memory, Iova iova) noexcept override {
        inner_->unmap_dma(memory, iova);
    }

private:
    struct Write {
        const pci::Registers* to;
        std::size_t offset;
        std::size_t size;
        std::array<std::uint64_t, pci::Registers::block_size / sizeof(std::uint64_t)> words;

        void arrive() const noexcept {
            if (size == sizeof(std::uint32_t))
                to->write32(offset, static_cast<std::uint32_t>(words[0]));
            else if (size == sizeof(std::uint64_t))
                to->write64(offset, words[0]);
            else
                to->write_block(offset, reinterpret_cast<const std::byte*>(words.data()));
        }
    };

    struct Window final : pci::RegisterAccess {
        Window(PostedWrites& bus, const pci::Registers& far) noexcept : bus(bus), far(far) {}

        void read(std::size_t offset, std::span<std::byte> value) noexcept override {
            bus.deliver();
            const std::uint64_t word =
                value.size() == sizeof word ? far.read64(offset) : far.read32(offset);
            std::memcpy(value.data(), &word, value.size());
        }

        void write(std::size_t offset, std::span<const std::byte> value) noexcept override {
            Write& write = bus.held_.emplace_back(Write{&far, offset, value.size()});
            std::memcpy(write.words.data(), value.data(), value.size());
            if (!bus.holding_)
                bus.deliver();
        }

        PostedWrites& bus;
        pci::Registers far;
    };

    pci::Registers delay(const pci::Registers& far) {
        return {windows_.emplace_back(*this, far), 0};
    }

    std::unique_ptr<pci::Function> inner_;
    std::list<Window> windows_;
    std::vector<Write> held_;
    bool holding_ = false;
};

}  // namespace ibdk::bench
