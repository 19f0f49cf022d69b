#include "aot/compile/target_profile.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "aot/io/json.h"
#include "emitters/host.h"
#include "ir/error.h"
#include "ir/gpu_costs.h"

namespace ingot {
namespace {

constexpr int64_t largest = INT32_MAX;

/// Each `read` leaves the base's value as it is where the profile lacks the key.
struct Keys {
  const json::Element& object;

  void read(const char* key, bool& flag) const {
    if (const json::Element* value = object.find(key)) flag = value->boolean();
  }

  template <class Integer>
  void read(const char* key, Integer& number, int64_t low, int64_t high) const {
    if (const json::Element* value = object.find(key)) number = value->integer(low, high);
  }

  void read(const char* key, std::array<int64_t, 3>& axes,
            const std::array<int64_t, 3>& high) const {
    const json::Element* value = object.find(key);
    if (!value) return;
    if (value->items().size() != axes.size()) value->reject("expected three numbers");
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = value->items()[i].integer(1, high[i]);
  }
};

void read_costs(const json::Element& object, std::vector<double>& costs) {
  for (const json::Element& value : object.members()) {
    const auto cost = std::ranges::find(gpu_costs(), value.key, &CostInfo::name);
    if (cost == gpu_costs().end())
      value.reject(fmt::format("unknown cost '{}'; `ingot costs` lists them", value.key));
    if (!value.is_number() || value.number() <= 0 || value.number() > largest)
      value.reject(
          fmt::format("the cost '{}' must be a number above 0, up to {}", value.key, largest));
    costs[static_cast<size_t>(cost->cost)] = value.number();
  }
}

/// CUDA's limits are the hardware's, and cannot be passed. OpenCL's are just safe guesses.
void read_gpu(const Keys& keys, Backend backend, GpuTraits& gpu) {
  const bool is_fixed = backend == Backend::cuda;
  const LaunchLimits most =
      is_fixed ? gpu.limits : LaunchLimits{{largest, largest, largest}, {1024, 1024, 1024}, 1024};
  keys.read("compute_units", gpu.compute_units, 1, 4096);
  if (gpu.mobile) {
    keys.read("image_side", gpu.image_side, 0, INT16_MAX);
    keys.read("tile_registers", gpu.tile_registers, 32, 256);
  } else if (const json::Element* costs = keys.object.find("costs")) {
    read_costs(*costs, gpu.costs);
  }
  keys.read("shared_bytes", gpu.shared_bytes, gpu.mobile ? 0 : 16 << 10,
            is_fixed ? most_shared_bytes(gpu.sm) : 1 << 20);
  keys.read("max_threads", gpu.limits.block_threads, is_fixed ? gpu.warp_size : 1,
            most.block_threads);
  if (!is_fixed) keys.read("max_block", gpu.limits.block, most.block);
  keys.read("max_grid", gpu.limits.grid, most.grid);
  keys.read("max_global", gpu.limits.global, {largest, largest, largest});
}

void read_cpu(const Keys& keys, CpuTraits& cpu) {
  keys.read("l1_bytes", cpu.l1_bytes, 1 << 10, largest);
  keys.read("l2_bytes", cpu.l2_bytes, 1 << 10, largest);
  if (!cpu.triple.starts_with("thumb") || cpu.triple.starts_with("thumbv6m")) return;
  bool unaligned_access = false;
  keys.read("unaligned_access", unaligned_access);
  if (unaligned_access) std::erase(cpu.features, "strict-align");
}

Target parse_profile(const json::Element& root, const std::string& default_name) {
  const json::Element* base = root.find("base");
  if (!base || is_profile_path(base->text())) {
    fail("'base' must name a built-in target, such as \"opencl\"; `ingot targets` lists them");
  }
  Target target = resolve_target(base->text());
  const json::Element* name = root.find("name");
  if (name && name->text().empty()) name->reject("the name is empty");
  target.name += ":" + (name ? name->text() : default_name);
  const Keys keys{root};
  if (target.is_gpu()) {
    read_gpu(keys, target.backend, target.gpu);
  } else {
    read_cpu(keys, target.cpu);
  }
  root.find("measured");  // the probe's other findings
  root.require_all_read();
  return target;
}

}  // namespace

std::string describe_costs(const Target& target) {
  if (!target.is_gpu() || target.gpu.mobile)
    fail("{} has no costs: they are for GPUs other than mobile ones", target.name);
  const auto name_of = [](Part part) { return gpu_parts()[static_cast<size_t>(part)].name; };
  nlohmann::ordered_json description{{"cycles_per_nanosecond", gpu_cycles_per_nanosecond}};
  for (const PartInfo& part : gpu_parts()) {
    description["parts"][part.name] = {{"overlaps", part.overlaps}};
    if (name_of(part.parent) != part.name)
      description["parts"][part.name]["parent"] = name_of(part.parent);
  }
  for (const CostInfo& cost : gpu_costs()) {
    description["costs"][cost.name] = {{"cycles", target.gpu.costs[static_cast<size_t>(cost.cost)]},
                                       {"for", cost.meaning},
                                       {"part", name_of(cost.part)}};
  }
  return description.dump(1);
}

Target resolve_target(const std::string& name) {
  if (!is_profile_path(name)) return name == "cpu" ? host_target() : find_target(name);
  Target target;
  json::read_file(name, [&](const json::Element& root) {
    target = parse_profile(root, std::filesystem::path(name).stem());
  });
  return target;
}

}  // namespace ingot
