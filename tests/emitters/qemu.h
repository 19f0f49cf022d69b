// Builds a freestanding program for another processor, and runs it under QEMU.
#pragma once

#include "tests/emitters/device.h"

namespace ingot::test {

/// Calls `guest_run` of guest.h, and brings the parts back as it left them.
using Guest =
    std::function<void(const std::array<uint32_t, 3>& numbers, std::vector<Bytes>& parts)>;

/// Sources are named from the project's root. Gives nothing if a tool or an emulator is missing.
Guest build_guest(const Target& target, const std::vector<std::string>& sources);
/// The one that runs a bundle with the loader's core: see guest_bundle.c.
Guest build_bundle_guest(const Target& target);

}  // namespace ingot::test
