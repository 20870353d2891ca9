// The board's description: its port's kind and its channel's losses. All is little-endian.
#pragma once

#include "drivers/hfi1/hw/csr.hpp"

#include <span>
#include <string_view>

namespace ibdk::hfi1::hw::platform {

// A file is the magic number, its size in dwords, and tables. Each table is a header, the
// header's complement, its dwords and their CRC-32. Format 4 has no size, and is 528 bytes long.

inline constexpr std::uint32_t magic = 0x3d4f'5041;
inline constexpr std::size_t max_file_size = 4096;
inline constexpr std::size_t format_4_file_size = 528;
inline constexpr unsigned oldest_meta_version = 4;

enum class Table : std::uint8_t { system = 1, port, rx_preset, tx_preset, qsfp_atten, variable };

struct TableHeader : wire::Qword<TableHeader> {
    static constexpr Field<5, 0> record_idx{};  // 0 for a table of metadata
    static constexpr Field<27, 16> length_dwords{};
    static constexpr Field<31, 28, Table> type{};
    static constexpr Field<63, 32> complement{};
};

/// Dword `n` of a metadata table says where field `n` lies in a record of the data table.
struct FieldMetadata : wire::Qword<FieldMetadata> {
    static constexpr Field<14, 0> start_bit{};
    static constexpr Field<31, 16> length_bits{};
};

/// The port table has a record for each HFI. A preset is one dword.
inline constexpr unsigned port_record_dwords = 4;

enum class SystemField : std::uint8_t {
    meta_version = 6,
    qsfp_power_class_max = 9,
    qsfp_attenuation_default_12g = 10,
    qsfp_attenuation_default_25g = 11,
};

enum class PortField : std::uint8_t {
    port_type = 1,
    local_atten_12g = 2,
    local_atten_25g = 3,
    remote_atten_12g = 12,
    remote_atten_25g = 13,
    tx_preset_idx_active_no_eq = 14,
    tx_preset_idx_active_eq = 15,
    rx_preset_idx = 16,
};

enum class RxPresetField : std::uint8_t { cdr_apply = 1, emp_apply, amp_apply, cdr, emp, amp };
enum class TxPresetField : std::uint8_t { precur = 1, attn, postcur, cdr_apply, eq_apply, cdr, eq };

enum class PortType : std::uint8_t { unknown, disconnected, fixed, variable, qsfp };

/// The CRC of IEEE 802.3, continued from `crc`.
constexpr std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc = 0) noexcept {
    crc = ~crc;
    for (const std::byte byte : bytes) {
        crc ^= std::to_integer<std::uint32_t>(byte);
        for (unsigned bit = 0; bit < 8; ++bit)
            crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xedb8'8320 : 0);
    }
    return ~crc;
}

/// Where a discrete adapter keeps the file. If the first segment ends with a Footer, a directory
/// lies just before that. Otherwise the file starts the second segment.
namespace eprom {
inline constexpr std::uint32_t page_size = 256;
inline constexpr std::uint32_t segment_size = 128 << 10;
/// May follow a file that has no directory entry.
inline constexpr std::string_view trailer = "egamiAPO";

struct Footer {
    std::uint32_t oprom_size = 0;  ///< what every segment starts with, and files skip
    std::uint16_t num_table_entries = 0;
    std::uint16_t version = 1;
    std::uint32_t magic = 0x6d72'7065;
};

struct DirectoryEntry {
    static constexpr std::uint32_t platform_config = 2;

    std::uint32_t type = 0;
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
};
}  // namespace eprom

// On an integrated adapter, the BIOS leaves the same facts in AsicCfgScratch.

struct Scratch0 : wire::Qword<Scratch0> {
    static constexpr Field<47, 44> bitmap_version{};  // 0 if there are none
    static constexpr Field<63, 48, std::uint16_t> checksum{};
};

struct Scratch1 : wire::Qword<Scratch1> {
    static constexpr Field<3, 0, PortType> port0_type{};
    static constexpr Field<9, 4> port0_local_atten{};
    static constexpr Field<15, 10> port0_remote_atten{};
    static constexpr Field<19, 16, PortType> port1_type{};
    static constexpr Field<25, 20> port1_local_atten{};
    static constexpr Field<31, 26> port1_remote_atten{};
    static constexpr Field<39, 32> port0_default_atten{};
    static constexpr Field<47, 40> port1_default_atten{};
};

/// Register 2 plus the HFI's id.
struct ScratchPresets : wire::Qword<ScratchPresets> {
    static constexpr Field<3, 0> qsfp_max_power{};
    static constexpr Field<24, 4> tx_no_eq{};  // a ScratchTxPreset, as is the next
    static constexpr Field<45, 25> tx_eq{};
    static constexpr Flag<46> rx_cdr_apply{};
    static constexpr Flag<47> rx_emp_apply{};
    static constexpr Flag<48> rx_amp_apply{};
    static constexpr Flag<49> rx_cdr{};
    static constexpr Field<53, 50> rx_emp{};
    static constexpr Field<55, 54> rx_amp{};
};

struct ScratchTxPreset : wire::Qword<ScratchTxPreset> {
    static constexpr Field<3, 0> precur{};
    static constexpr Field<8, 4> attn{};
    static constexpr Flag<9> cdr_apply{};
    static constexpr Flag<10> eq_apply{};
    static constexpr Flag<11> cdr{};
    static constexpr Field<15, 12> eq{};
    static constexpr Field<20, 16> postcur{};
};

/// What Scratch0::checksum must be.
constexpr std::uint16_t scratch_checksum(std::span<const std::uint64_t, 4> scratch) noexcept {
    std::uint64_t sum = Scratch0::of(scratch[0]).get(Scratch0::bitmap_version);
    for (const std::uint64_t word : scratch.subspan<1>())
        for (unsigned shift = 0; shift < 64; shift += 16)
            sum += word >> shift & 0xffff;
    while (sum > 0xffff)
        sum = (sum & 0xffff) + (sum >> 16);
    return 0xffff - sum;
}

}  // namespace ibdk::hfi1::hw::platform
