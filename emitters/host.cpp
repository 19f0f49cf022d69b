#include "emitters/host.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>
#include <optional>

#include "ir/error.h"

namespace ingot {

bool host_runs(const Target& target) {
  const llvm::Triple host(llvm::sys::getProcessTriple());
  if (target.is_gpu() || llvm::Triple(target.cpu.triple).getArch() != host.getArch()) return false;
  const auto present = llvm::sys::getHostCPUFeatures();
  return std::ranges::all_of(target.cpu.features,
                             [&](const std::string& name) { return present.lookup(name); });
}

Target host_target() {
  const llvm::StringRef processor = llvm::sys::getHostCPUName();
  // Profiles of two makers may have the same features, and differ in their caches.
  const auto merit = [&](const Target& target) {
    return std::pair(target.cpu.features.size(),
                     target.cpu.tune.starts_with("znver") == processor.starts_with("znver"));
  };
  std::optional<Target> best;
  for (const Target& target : known_targets()) {
    if ((!best || merit(target) > merit(*best)) && host_runs(target)) best = target;
  }
  if (!best) {
    fail("no built-in target runs on this machine ({})\n  name one with --target",
         llvm::sys::getProcessTriple());
  }
  best->cpu.tune = processor;
  return *best;
}

}  // namespace ingot
