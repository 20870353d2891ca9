#include "sim/qemu/initramfs.hpp"

#include "lib/base/fail.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

namespace ibdk::sim::qemu {

void Initramfs::add(std::string_view name, std::string_view content) {
    const auto pad = [this] { archive_.append(-archive_.size() % 4, '\0'); };
    const std::size_t inode = ++files_;
    const std::size_t mode = S_IFREG | 0755;
    const std::size_t fields[] = {
        inode,         mode, /*uid*/ 0, /*gid*/ 0, /*links*/ 1,     /*mtime*/ 0,   content.size(),
        /*devices*/ 0, 0,    0,         0,         name.size() + 1, /*checksum*/ 0};
    archive_ += "070701";
    for (const std::size_t field : fields)
        archive_ += fmt::format("{:08x}", field);
    archive_.append(name).push_back('\0');
    pad();
    archive_ += content;
    pad();
}

void Initramfs::add_directory_contents(const std::filesystem::path& directory) {
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
        std::string content(entry.file_size(), '\0');
        if (!std::ifstream(entry.path(), std::ios::binary)
                 .read(content.data(), static_cast<std::streamsize>(content.size())))
            fail_errno("cannot read " + entry.path().string());
        add(entry.path().filename().string(), content);
    }
}

FileDescriptor Initramfs::finish() {
    add("TRAILER!!!", "");
    FileDescriptor file(memfd_create("initramfs", MFD_CLOEXEC));
    if (!file || write(file.get(), archive_.data(), archive_.size()) != std::ssize(archive_))
        fail_errno("cannot store the guest's initramfs");
    return file;
}

}  // namespace ibdk::sim::qemu
