// What a guest boots, and what it is told to do.
#pragma once

#include "lib/base/file_descriptor.hpp"

#include <filesystem>
#include <string>
#include <vector>

namespace ibdk::guest {

struct Job {
    std::vector<std::string> drivers;  ///< for each adapter: "kernel", "vfio" or "none"
    std::vector<std::string> command;
    unsigned hugepages = 0;
    std::vector<std::string> kernel_arguments;
};

struct Boot {
    std::filesystem::path kernel;
    std::string kernel_arguments;
    FileDescriptor initramfs;
};

/// Uses the cache that ibdk-fetch-kernel fills. Throws Error.
Boot prepare_boot(const Job& job);

}  // namespace ibdk::guest
