#include "lib/driver/record_pool.hpp"

#include <cstring>

namespace ibdk::driver {

RecordPool::Record::Record(RecordPool& pool) : pool_(pool) {
    const auto lock = pool.bus_.lock();
    if (pool.free_.empty())
        pool.grow();
    line_ = pool.free_.back();
    pool.free_.pop_back();
    std::memset(line_.data, 0, record_size);
}

RecordPool::Record::~Record() {
    const auto lock = pool_.bus_.lock();
    pool_.free_.push_back(line_);
}

void RecordPool::grow() {
    constexpr std::size_t page_size = pci::Function::page_size;
    free_.reserve((pages_.size() + 1) * (page_size / record_size));
    const DmaBuffer& page = pages_.emplace_back(bus_, page_size);
    for (std::size_t offset = 0; offset < page_size; offset += record_size)
        free_.push_back({page.data() + offset, page.iova() + offset});
}

}  // namespace ibdk::driver
