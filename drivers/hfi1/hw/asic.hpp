// What the two HFIs of a chip share: the SBus, the EPROM, the QSFP pins, and their locks.
#pragma once

#include "drivers/hfi1/hw/csr.hpp"

#include <array>

namespace ibdk::hfi1::hw {

/// Write 1 << hfi_id, and hold it if that reads back. Writing 0 releases it, whoever holds it.
struct AsicCfgMutex : Csr<AsicCfgMutex, block::asic + 0x40> {};

/// Register 0 holds the resource flags, which are changed under the mutex.
struct AsicCfgScratch : Csr<AsicCfgScratch, block::asic + 0x20, 4> {};

namespace resource {
inline constexpr std::uint64_t sbus = 0x01;
inline constexpr std::uint64_t eprom = 0x02;
inline constexpr std::uint64_t i2c1 = 0x04;  // a discrete chip uses one of the two at a time
inline constexpr std::uint64_t i2c2 = 0x08;
/// The flags above are HFI 0's, and HFI 1's are this much higher.
inline constexpr unsigned hfi1_shift = 8;
inline constexpr std::uint64_t dynamic = 0xff;
inline constexpr std::uint64_t thermal_initialized = 0x1'0000;
}  // namespace resource

enum class SbusCommand : std::uint8_t { reset = 0x20, write = 0x21, read = 0x22 };

struct AsicCfgSbusRequest : Csr<AsicCfgSbusRequest, block::asic> {
    static constexpr Field<7, 0, std::uint8_t> receiver_addr{};
    static constexpr Field<15, 8, std::uint8_t> data_addr{};
    static constexpr Field<23, 16, SbusCommand> command{};
    static constexpr Field<63, 32> data_in{};
};

struct AsicCfgSbusExecute : Csr<AsicCfgSbusExecute, block::asic + 0x08> {
    static constexpr Flag<0> execute{};
    static constexpr Flag<1> fast_mode{};  // each request runs as it is written
};

struct AsicStsSbusResult : Csr<AsicStsSbusResult, block::asic + 0x10> {
    static constexpr std::uint32_t read_complete = 4;

    static constexpr Flag<0> done{};
    static constexpr Flag<1> rcv_data_valid{};
    static constexpr Field<4, 2> result_code{};
    static constexpr Field<63, 32> data_out{};
};

struct AsicStsSbusCounters : Csr<AsicStsSbusCounters, block::asic + 0x18> {
    static constexpr Field<15, 0, std::uint16_t> execute_cnt{};
    static constexpr Field<31, 16, std::uint16_t> rcv_data_valid_cnt{};
};

/// Receivers on the SBus, and their registers. The arrays go by the HFI's id.
namespace sbus {
inline constexpr std::uint8_t master = 0xfd;
inline constexpr std::uint8_t thermal = 0x4f;
inline constexpr unsigned fabric_serdes_count = 4;
inline constexpr std::array<std::uint8_t, 2> first_fabric_serdes{0x01, 0x28};
inline constexpr std::array<std::uint8_t, 2> fabric_serdes_broadcast{0xe4, 0xe5};
inline constexpr std::uint8_t all_fabric_serdes_broadcast = 0xe1;
inline constexpr unsigned pcie_serdes_count = 16;  // at every other address
inline constexpr std::array<std::uint8_t, 2> first_pcie_serdes{0x08, 0x2f};
inline constexpr std::array<std::uint8_t, 2> pcie_serdes_broadcast{0xe2, 0xe3};
inline constexpr std::uint8_t all_pcie_serdes_broadcast = 0xe0;

namespace serdes {
inline constexpr std::uint8_t imem_control = 0x00;
inline constexpr std::uint32_t imem_override = 0x4000'0000;
inline constexpr std::uint8_t interrupt = 0x03;  // 0 asks for the firmware's version
inline constexpr std::uint8_t interrupt_result = 0x04;
inline constexpr std::uint8_t control = 0x07;
inline constexpr std::uint32_t control_reset = 0x11;
inline constexpr std::uint32_t control_stopped = 0x10;
inline constexpr std::uint32_t control_running = 0x02;
inline constexpr std::uint8_t interrupt_disable = 0x08;
inline constexpr std::uint8_t imem_burst = 0x0a;
inline constexpr std::uint8_t ecc = 0x0b;
inline constexpr std::uint32_t ecc_on = 0x000c'0000;
/// Two broadcast addresses, in bits 11:4 and 23:16.
inline constexpr std::uint8_t broadcast_groups = 0xfd;
}  // namespace serdes

namespace master_register {
inline constexpr std::uint8_t xdmem = 0x04;  // takes the PCIe SerDes firmware
inline constexpr std::uint8_t interrupt_result = 0x08;
inline constexpr std::uint8_t imem_burst = 0x14;
}  // namespace master_register
}  // namespace sbus

struct AsicCfgThermPollEn : Csr<AsicCfgThermPollEn, block::asic + 0x50> {};

/// In quarters of a degree Celsius.
struct AsicStsTherm : Csr<AsicStsTherm, block::asic + 0x58> {
    static constexpr Field<12, 2> curr_temp{};
    static constexpr Field<28, 18> crit_temp{};
    static constexpr Field<44, 34> lo_temp{};
    static constexpr Field<60, 50> hi_temp{};
};

// Only the discrete chip has an EPROM.

struct AsicEepCtlStat : Csr<AsicEepCtlStat, block::asic + 0x300> {
    static constexpr std::uint32_t full_speed = 2;

    static constexpr Flag<2> ep_reset{};
    static constexpr Field<9, 8> rate_spi{};
};

enum class EpromCommand : std::uint8_t { nop = 0x00, read_data = 0x03, release_powerdown = 0xab };

struct AsicEepAddrCmd : Csr<AsicEepAddrCmd, block::asic + 0x308> {
    static constexpr Field<23, 0> ep_addr{};
    static constexpr Field<31, 24, EpromCommand> command{};
};

/// Each read gives the next dword of the open page.
struct AsicEepData : Csr<AsicEepData, block::asic + 0x310> {};

/// The pins of a QSFP cage, by the HFI's id.
template <class Self, std::uint32_t Offset>
using QsfpCsr = Csr<Self, block::asic + 0x240 + Offset, 2, 0x40>;

struct AsicQsfpIn : QsfpCsr<AsicQsfpIn, 0x00> {};
/// The I2C lines are open-drain: a set bit pulls its line low.
struct AsicQsfpOe : QsfpCsr<AsicQsfpOe, 0x08> {};
struct AsicQsfpInvert : QsfpCsr<AsicQsfpInvert, 0x10> {};
/// Zero after a function-level reset, which holds the module in reset.
struct AsicQsfpOut : QsfpCsr<AsicQsfpOut, 0x18> {};
struct AsicQsfpMask : QsfpCsr<AsicQsfpMask, 0x20> {};
struct AsicQsfpStatus : QsfpCsr<AsicQsfpStatus, 0x28> {};
struct AsicQsfpClear : QsfpCsr<AsicQsfpClear, 0x30> {};

namespace qsfp_pin {
inline constexpr std::uint64_t i2c_clock = 0x01;
inline constexpr std::uint64_t i2c_data = 0x02;
inline constexpr std::uint64_t reset_n = 0x04;
inline constexpr std::uint64_t int_n = 0x08;
inline constexpr std::uint64_t modprst_n = 0x10;
inline constexpr std::uint64_t all = 0x1f;
}  // namespace qsfp_pin

/// A module's memory (SFF-8636). Bytes 128-255 are those of the selected page.
namespace qsfp {
inline constexpr std::uint8_t i2c_address = 0x50;
inline constexpr unsigned half_size = 128;  // no transfer crosses a multiple of it

inline constexpr std::uint8_t status = 2;
inline constexpr std::uint8_t status_flat_memory = 0x04;
inline constexpr std::uint8_t tx_disable = 86;  // a bit for each lane
inline constexpr std::uint8_t power_control = 93;
inline constexpr std::uint8_t cdr_control = 98;
inline constexpr std::uint8_t page_select = 127;
// Page 0.
inline constexpr std::uint8_t identifier = 128;
inline constexpr std::uint8_t extended_identifier = 129;  // the power class and CDRs
inline constexpr std::uint8_t bit_rate_100m = 140;
inline constexpr std::uint8_t length_m = 146;
inline constexpr std::uint8_t technology = 147;  // in the high nibble; 0xa and 0xb are passive
inline constexpr std::uint8_t vendor_name = 148;
inline constexpr std::uint8_t attenuation_7g = 188;
inline constexpr std::uint8_t attenuation_12g = 189;
inline constexpr std::uint8_t base_checksum = 191;
inline constexpr std::uint8_t equalizer_options = 193;
inline constexpr std::uint8_t cdr_options = 194;
inline constexpr std::uint8_t bit_rate_250m = 222;
inline constexpr std::uint8_t extended_checksum = 223;
// Page 3.
inline constexpr std::uint8_t max_equalization = 224;
inline constexpr std::uint8_t rx_amplitudes = 225;
inline constexpr std::uint8_t tx_equalization = 234;  // these three have a nibble for each lane
inline constexpr std::uint8_t rx_emphasis = 236;
inline constexpr std::uint8_t rx_amplitude = 238;
inline constexpr std::uint8_t tx_adaptive_equalization = 241;
}  // namespace qsfp

}  // namespace ibdk::hfi1::hw
