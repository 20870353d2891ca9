#include "sim/hfi1/board.hpp"

#include "drivers/hfi1/hw/platform_config.hpp"

namespace ibdk::sim::hfi1 {
namespace {

using namespace hw::platform;

constexpr unsigned max_power_class = 4;
constexpr unsigned default_attenuation = 15;

struct Setting {
    template <class Id>
    Setting(Id id, unsigned length, std::uint32_t content)
        : field(raw(id)), bits(length), value(content) {}

    unsigned field;
    unsigned bits;
    std::uint32_t value;
};

using Dwords = std::vector<std::uint32_t>;

void append_table(Dwords& file, Table type, unsigned record_idx, const Dwords& table) {
    const std::uint32_t header = TableHeader()
                                     .set(TableHeader::record_idx, record_idx)
                                     .set(TableHeader::length_dwords, table.size())
                                     .set(TableHeader::type, type)
                                     .bits();
    file.insert(file.end(), {header, ~header});
    file.insert(file.end(), table.begin(), table.end());
    file.push_back(crc32(std::as_bytes(std::span(table))));
}

/// Adds the metadata and then the data of a table whose records are all alike.
void append(Dwords& file, Table type, unsigned record_dwords, unsigned records,
            std::initializer_list<Setting> settings) {
    constexpr unsigned most_fields = 18;
    Dwords metadata(most_fields);
    Dwords data(std::size_t{record_dwords} * records);
    unsigned start = 0;
    for (const Setting& setting : settings) {
        assert(start % 32 + setting.bits <= 32);
        metadata[setting.field] = FieldMetadata()
                                      .set(FieldMetadata::start_bit, start)
                                      .set(FieldMetadata::length_bits, setting.bits)
                                      .bits();
        for (unsigned record = 0; record < records; ++record)
            data[record * record_dwords + start / 32] |= setting.value << start % 32;
        start += setting.bits;
    }
    append_table(file, type, 0, metadata);
    append_table(file, type, 1, data);
}

Dwords platform_file() {
    Dwords file{magic, 0};
    append(file, Table::system, 1, 1,
           {{SystemField::meta_version, 8, oldest_meta_version + 1},
            {SystemField::qsfp_attenuation_default_12g, 8, default_attenuation / 2},
            {SystemField::qsfp_attenuation_default_25g, 8, default_attenuation},
            {SystemField::qsfp_power_class_max, 4, max_power_class}});
    append(file, Table::port, port_record_dwords, 2,
           {{PortField::port_type, 8, raw(PortType::qsfp)},
            {PortField::local_atten_12g, 6, local_attenuation / 2},
            {PortField::local_atten_25g, 6, local_attenuation},
            {PortField::remote_atten_12g, 6, remote_attenuation / 2},
            {PortField::remote_atten_25g, 6, remote_attenuation},
            {PortField::tx_preset_idx_active_no_eq, 7, 0},
            {PortField::tx_preset_idx_active_eq, 7, 1},
            {PortField::rx_preset_idx, 7, 0}});
    append(file, Table::rx_preset, 1, 1,
           {{RxPresetField::cdr_apply, 1, 1},
            {RxPresetField::emp_apply, 1, 1},
            {RxPresetField::amp_apply, 1, 1},
            {RxPresetField::cdr, 1, 1},
            {RxPresetField::emp, 4, 2},
            {RxPresetField::amp, 4, 1}});
    append(file, Table::tx_preset, 1, 2,
           {{TxPresetField::precur, 4, 1},
            {TxPresetField::attn, 5, 2},
            {TxPresetField::postcur, 5, 6},
            {TxPresetField::cdr_apply, 1, 1},
            {TxPresetField::eq_apply, 1, 1},
            {TxPresetField::cdr, 1, 1},
            {TxPresetField::eq, 4, 3}});
    file[1] = file.size();
    return file;
}

}  // namespace

std::vector<std::byte> eprom_image(Platform platform) {
    using namespace eprom;
    if (platform == Platform::scratch)
        return {};
    std::vector<std::byte> image(segment_size + max_file_size, std::byte{0xff});
    const Dwords file = platform_file();
    const std::span bytes = std::as_bytes(std::span(file));
    const auto place = [&](std::size_t at, const void* data, std::size_t size) {
        std::memcpy(&image[at], data, size);
    };

    if (platform == Platform::eprom_partition) {
        place(segment_size, bytes.data(), bytes.size());
        place(segment_size + bytes.size(), trailer.data(), trailer.size());
        return image;
    }
    // The file starts just short of the directory, and goes on after the next segment's ROM.
    constexpr std::uint32_t first_part = 100;
    constexpr std::uint32_t directory = segment_size - sizeof(Footer) - sizeof(DirectoryEntry);
    const Footer footer{.oprom_size = 1024, .num_table_entries = 1};
    const DirectoryEntry entry{DirectoryEntry::platform_config, directory - first_part,
                               static_cast<std::uint32_t>(bytes.size())};
    place(entry.offset, bytes.data(), first_part);
    place(directory, &entry, sizeof entry);
    place(directory + sizeof entry, &footer, sizeof footer);
    place(segment_size + footer.oprom_size, &bytes[first_part], bytes.size() - first_part);
    return image;
}

std::array<std::uint64_t, 4> bios_scratch() noexcept {
    auto first = Scratch0().set(Scratch0::bitmap_version, 1);
    std::array<std::uint64_t, 4> scratch{
        first.bits(),
        Scratch1()
            .set(Scratch1::port0_type, PortType::fixed)
            .set(Scratch1::port0_local_atten, local_attenuation)
            .set(Scratch1::port0_remote_atten, remote_attenuation)
            .set(Scratch1::port0_default_atten, default_attenuation)
            .set(Scratch1::port1_type, PortType::disconnected)
            .bits(),
        ScratchPresets().set(ScratchPresets::qsfp_max_power, max_power_class).bits()};
    scratch[0] = first.set(Scratch0::checksum, scratch_checksum(scratch)).bits();
    return scratch;
}

}  // namespace ibdk::sim::hfi1
