#include "apps/common/adapters.hpp"

#include <algorithm>

namespace ibdk::app {

Pkey parse_pkey(const std::string& text) {
    if (!text.starts_with("0x") && !text.starts_with("0X"))
        bad_usage("write a P_Key in hexadecimal, such as 0x8001, not '{}'", text);
    const Pkey pkey(static_cast<std::uint16_t>(parse_number(text, 0, 0xffff)));
    if (!pkey.valid())
        bad_usage("{} names no partition: its low 15 bits are zero", text);
    return pkey;
}

std::vector<Pkey> parse_pkeys(std::string_view text) {
    constexpr std::uint16_t most_partitions = 0x7fff;
    std::vector<Pkey> pkeys;
    if (text.find_first_of("xX,") == std::string_view::npos) {
        const auto count = static_cast<std::uint16_t>(parse_number(text, 1, most_partitions));
        pkeys.push_back(default_pkey);
        for (std::uint16_t partition = 1; partition < count; ++partition)
            pkeys.push_back(Pkey(partition).as_full());
        return pkeys;
    }
    for (const std::string& item : split_list(text)) {
        const Pkey pkey = parse_pkey(item);
        if (std::ranges::find(pkeys, pkey) != pkeys.end())
            bad_usage("{} is in the list twice", item);
        pkeys.push_back(pkey);
    }
    return pkeys;
}

void AdapterOptions::add_to(CommandLine& line) {
    line.eal_arguments(eal.arguments);
    line.section("Adapters");
    line.texts("-a,--allow", "BDF", addresses,
               "Use this adapter; may be repeated (default: all that are bound to vfio-pci)");
    add_fabric_to(line);
    line.flag("--configure-subnet", configure_subnet,
              "Bring up a cable or one switch, unless it has a subnet manager (--sim implies it)");
    line.flag("--no-configure-subnet", leave_subnet, "Leave simulated ports in Init");
    line.custom(
        "--pkeys", "N|LIST", [this](const std::string& text) { pkeys = parse_pkeys(text); },
        "N partitions, the default one among them, or keys such as 0xffff,0x8001,0x0002");
    line.choice("--doorbell", doorbell,
                {{"auto", DoorbellMode::automatic},
                 {"plain", DoorbellMode::plain},
                 {"blueflame", DoorbellMode::blueflame}},
                "By default BlueFlame where the mapping is write-combining");
    line.action(
        "--trace-commands", [this] { trace = write_note; },
        "Print each firmware command to standard error");
    line.text("--pcap", "FILE", pcap, "Record the simulated fabric's packets for Wireshark");
    line.number("--seed", "N", seed, "Seed of the simulated fabric's faults");
    line.flag("--sim-thread", sim_thread, "Run the simulation on a thread of its own");
    line.exclude("--configure-subnet", "--no-configure-subnet");
    line.section("Options");
}

void AdapterOptions::refuse_unused_pkeys(const CommandLine& line) const {
    if (line.given("--pkeys") && !configures_subnet())
        bad_usage("--pkeys is what the configurator gives each port, so it needs "
                  "--configure-subnet");
}

}  // namespace ibdk::app
