// The adapters of a machine that the drivers can take.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ibdk::vfio {

/// vfio::find_adapters() under `root`.
std::vector<std::string> find_adapters(const std::filesystem::path& root);

}  // namespace ibdk::vfio
