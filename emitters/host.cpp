#include "emitters/host.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ir/error.h"

namespace ingot {
namespace {

/// A sandbox or an old kernel may not, though the processor's registers are switched on.
bool system_offers_amx() {
  uint64_t states = 0;
#ifdef __x86_64__
  constexpr long get_supported_states = 0x1021;
  syscall(SYS_arch_prctl, get_supported_states, &states);
#endif
  constexpr int tile_data = 18;
  return (states >> tile_data & 1) != 0;
}

}  // namespace

std::vector<std::string> aarch64_features(uint64_t hwcap, uint64_t hwcap2) {
  // Linux's bits, with those of the second word from 32 on.
  constexpr auto bits = std::to_array<std::pair<const char*, int>>({{"fp-armv8", 0},
                                                                    {"neon", 1},
                                                                    {"fullfp16", 10},
                                                                    {"rdm", 12},
                                                                    {"dotprod", 20},
                                                                    {"sve", 22},
                                                                    {"fp16fml", 23},
                                                                    {"sve2", 33},
                                                                    {"i8mm", 45},
                                                                    {"bf16", 46}});
  const uint64_t both = hwcap2 << 32 | (hwcap & UINT32_MAX);
  std::vector<std::string> names;
  for (const auto& [name, bit] : bits) {
    if ((both >> bit & 1) != 0) names.emplace_back(name);
  }
  return names;
}

bool host_runs(const Target& target) {
  const llvm::Triple host(llvm::sys::getProcessTriple());
  if (target.is_gpu() || llvm::Triple(target.cpu.triple).getArch() != host.getArch()) return false;
  auto present = llvm::sys::getHostCPUFeatures();
  // On Linux, LLVM reports only a few of these, and not the dot product.
  if (host.isAArch64()) {
    for (const std::string& name : aarch64_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2)))
      present[name] = true;
  }
  if (!system_offers_amx()) present["amx-tile"] = false;
  return std::ranges::all_of(target.cpu.features,
                             [&](const std::string& name) { return present.lookup(name); });
}

Target host_target() {
  const llvm::StringRef processor = llvm::sys::getHostCPUName();
  // Profiles may have the same features, and differ in their caches.
  const auto merit = [&](const Target& target) {
    return std::tuple(target.cpu.tune != "generic" && target.cpu.tune == processor,
                      target.cpu.features.size(),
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
