// Signed firmware files, and the RSA engine that checks what has been downloaded.
#pragma once

#include "drivers/hfi1/hw/csr.hpp"

#include <array>
#include <string_view>

namespace ibdk::hfi1::hw {

namespace firmware_name {
inline constexpr std::string_view dc8051 = "hfi1_dc8051.fw";
inline constexpr std::string_view fabric = "hfi1_fabric.fw";
inline constexpr std::string_view sbus = "hfi1_sbus.fw";
inline constexpr std::string_view pcie = "hfi1_pcie.fw";
inline constexpr std::string_view platform = "hfi1_platform.dat";
}  // namespace firmware_name

inline constexpr std::size_t rsa_key_size = 256;

/// Little-endian, with sizes in dwords. The defaults are the only values that Linux accepts.
struct CssHeader {
    std::uint32_t module_type = 6;
    std::uint32_t header_len = 0xa1;
    std::uint32_t header_version = 0x1'0000;
    std::uint32_t module_id = 0;
    std::uint32_t module_vendor = 0x8086;
    std::uint32_t date = 0;
    std::uint32_t size = 0;  ///< of the file without r2 and mu
    std::uint32_t key_size = rsa_key_size / 4;
    std::uint32_t modulus_size = rsa_key_size / 4;
    std::uint32_t exponent_size = 1;
    std::array<std::uint32_t, 22> reserved{};
};

/// The start of a file; the code follows.
struct FirmwareHeader {
    using Key = std::array<std::byte, rsa_key_size>;

    CssHeader css;
    Key modulus{};
    std::array<std::byte, 4> exponent{};
    Key signature{};
    Key r2{};
    std::array<std::byte, 8> mu{};

    /// What `css.size` leaves out.
    static constexpr std::size_t augment_size = sizeof r2 + sizeof mu;
};
static_assert(sizeof(CssHeader) == 128 &&
              sizeof(FirmwareHeader) == 4 * CssHeader().header_len + FirmwareHeader::augment_size);

struct MiscCfgRsaR2 : Csr<MiscCfgRsaR2, block::misc, rsa_key_size / 8> {};
struct MiscCfgRsaSignature : Csr<MiscCfgRsaSignature, block::misc + 0x200, rsa_key_size / 8> {};
struct MiscCfgRsaModulus : Csr<MiscCfgRsaModulus, block::misc + 0x400, rsa_key_size / 8> {};
/// Takes the CSS header, a qword at a time, before the code is downloaded.
struct MiscCfgShaPreload : Csr<MiscCfgShaPreload, block::misc + 0xa00> {};

struct MiscCfgRsaCmd : Csr<MiscCfgRsaCmd, block::misc + 0xa08> {
    static constexpr std::uint64_t init = 1;  // also withdraws the last authorization
    static constexpr std::uint64_t start = 2;
};

struct MiscCfgRsaMu : Csr<MiscCfgRsaMu, block::misc + 0xa10> {};

enum class RsaStatus : std::uint8_t { idle, active, done, failed };

struct MiscCfgFwCtrl : Csr<MiscCfgFwCtrl, block::misc + 0x1000> {
    static constexpr Flag<0> enable_spico{};
    static constexpr Flag<1> fw_8051_loaded{};
    static constexpr Field<3, 2, RsaStatus> rsa_status{};
};

/// Flags of errors::misc. They stay set for as long as their cause lasts, so Linux masks them.
namespace misc_error {
inline constexpr std::uint64_t key_mismatch = 0x10;
inline constexpr std::uint64_t fw_auth_failed = 0x20;
}  // namespace misc_error

}  // namespace ibdk::hfi1::hw
