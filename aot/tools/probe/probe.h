// The `probe` command: measures a device of this machine, and writes its profile and its plots.
#pragma once

#include <string>
#include <vector>

#include "aot/session/session.h"

namespace ingot {

struct ProbeOptions {
  SessionOptions session;  // of which only the back end, the device and the threads count
  std::string base;        // by default, chosen by the device's name
  std::vector<std::string> only;
  int memory_mib = 256;
  std::string profile;
  std::string plot_folder;
  bool json = false;
};

/// Throws `Error` before it measures anything if the device is missing or the profile cannot be
/// made.
void probe_device(const ProbeOptions& options);

}  // namespace ingot
