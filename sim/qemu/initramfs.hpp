// The first file system of a guest.
#pragma once

#include "lib/base/file_descriptor.hpp"

#include <filesystem>
#include <string>
#include <string_view>

namespace ibdk::sim::qemu {

/// A flat cpio archive of executable files, in the "newc" format. Failures throw Error.
class Initramfs {
public:
    void add(std::string_view name, std::string_view content);
    void add_directory_contents(const std::filesystem::path& directory);
    /// The finished archive, in a file that has no name and so cannot be left behind.
    FileDescriptor finish();

private:
    std::string archive_;
    unsigned files_ = 0;
};

}  // namespace ibdk::sim::qemu
