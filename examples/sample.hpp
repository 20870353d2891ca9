// What the samples share: their command line, and opening the adapters that it names.
#pragma once

#include <ibdk/device.hpp>
#include <ibdk/eal.hpp>
#include <ibdk/error.hpp>
#include <ibdk/vfio.hpp>
#ifdef IBDK_HAS_SIM
#include <ibdk/sim.hpp>
#endif

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>

#ifndef IBDK_VERSION
#define IBDK_VERSION "(copied)"
#endif

namespace sample {

inline volatile std::sig_atomic_t interrupted = 0;

/// The command line: options that each take a value.
class Options {
public:
    Options(std::span<char*> words, std::string_view usage) {
        for (std::size_t at = 0; at < words.size(); at += 2) {
            const std::string name = words[at];
            if (!name.starts_with('-') || usage.find("\n  " + name + " ") == std::string::npos)
                throw std::invalid_argument("unknown option " + name + "; try --help");
            if (at + 1 == words.size())
                throw std::invalid_argument(name + " needs a value");
            values_[name].emplace_back(words[at + 1]);
        }
    }

    std::vector<std::string> all(const std::string& name) const {
        return values_.contains(name) ? values_.at(name) : std::vector<std::string>{};
    }

    unsigned long number(const std::string& name, unsigned long otherwise,
                         unsigned long most) const {
        if (!values_.contains(name))
            return otherwise;
        char* end = nullptr;
        const unsigned long value = std::strtoul(values_.at(name).back().c_str(), &end, 0);
        if (*end != '\0' || value == 0 || value > most)
            throw std::invalid_argument(name + " takes a number from 1 to " + std::to_string(most));
        return value;
    }

    ibdk::Pkey pkey() const {
        if (values_.contains("--pkey") && !values_.at("--pkey").back().starts_with("0x"))
            throw std::invalid_argument("write --pkey in hexadecimal, such as 0x8001");
        const ibdk::Pkey pkey(number("--pkey", 0xffff, 0xffff));
        if (!pkey.valid())
            throw std::invalid_argument("--pkey 0x8000 names no partition");
        return pkey;
    }

private:
    std::map<std::string, std::vector<std::string>> values_;
};

/// The first `most` adapters that are bound to vfio-pci, less those in Ethernet mode.
inline std::vector<std::shared_ptr<ibdk::Device>> open_bound_adapters(std::size_t most) {
    std::vector<std::shared_ptr<ibdk::Device>> devices;
    const std::vector<std::string> addresses = ibdk::vfio::find_adapters();
    for (std::size_t index = 0; index < addresses.size() && devices.size() < most; ++index) {
        try {
            devices.push_back(ibdk::Device::open(ibdk::vfio::open(addresses[index])));
        } catch (const ibdk::Error& error) {
            const bool last_chance = devices.empty() && index + 1 == addresses.size();
            if (last_chance || error.code() != std::errc::not_supported)
                throw;
        }
    }
    return devices;
}

/// The adapters of -a, --sim or --plug, and by default those of open_bound_adapters().
inline std::vector<std::shared_ptr<ibdk::Device>> open_adapters(const Options& options,
                                                                std::size_t most = SIZE_MAX) {
    std::vector<std::shared_ptr<ibdk::Device>> devices;
    const std::vector<std::string> addresses = options.all("-a");
    const std::vector<std::string> chips = options.all("--sim");
    const std::vector<std::string> hosts = options.all("--plug");
    if (!addresses.empty() + !chips.empty() + !hosts.empty() > 1)
        throw std::invalid_argument("give only one of -a, --sim and --plug");
    if (chips.empty() && hosts.empty()) {
        if (addresses.empty())
            return open_bound_adapters(most);
        for (const std::string& address : addresses)
            devices.push_back(ibdk::Device::open(ibdk::vfio::open(address)));
        return devices;
    }
#ifndef IBDK_HAS_SIM
    throw std::invalid_argument("this build has no simulator: ask pkg-config for ibdk-sim");
#else
    using ibdk::sim::Simulation;
    const char* const server = std::getenv("IBDK_SERVER");
    if (!hosts.empty() && server == nullptr)
        throw std::invalid_argument("--plug needs a running fabric: start this under ibdk-run");
    Simulation fabric = hosts.empty()
                            ? Simulation::from_list(chips.back(), {.time = ibdk::sim::Time::real})
                            : Simulation::plugged_into(server + std::string("/cable"), hosts);
    // The fabric lives as long as its adapters, and runs whenever their clock is paused.
    for (const ibdk::sim::NodeId host : fabric.hosts())
        devices.push_back(ibdk::Device::open(fabric.open(host)));
    return devices;
#endif
}

/// The whole of main(). `usage` lists the options, each on a line that starts with two spaces.
inline int run(int argc, char** argv, const char* name, const char* usage,
               int (*body)(const Options&)) {
    try {
        const std::span words(argv + 1, argc - 1);
        for (const std::string_view word : words) {
            if (word == "--help" || word == "-h")
                return std::fputs(usage, stdout) < 0;
            if (word == "--version")
                return std::printf("%s %s\n", name, IBDK_VERSION) < 0;
        }
        const Options options(words, usage);
        for (const int signal : {SIGINT, SIGTERM})
            std::signal(signal, [](int) { interrupted = 1; });
        std::setvbuf(stdout, nullptr, _IOLBF, 0);
        const ibdk::Eal eal;
        return body(options);
    } catch (const ibdk::Error& error) {
        std::fprintf(stderr, "%s: %s\n", name, error.what());
        return error.code() == std::errc::invalid_argument ? 2 : 1;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s: %s\n", name, error.what());
        return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
    }
}

}  // namespace sample
