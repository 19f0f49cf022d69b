#include "aot/compile/target_profile.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "aot/io/files.h"
#include "emitters/host.h"
#include "ir/error.h"
#include "ir/gpu_costs.h"

namespace ingot {
namespace {

using nlohmann::json;

constexpr int64_t largest = INT32_MAX;

/// Takes keys from an object one by one, so that what remains is unknown.
class Keys {
 public:
  explicit Keys(json object) : object_(std::move(object)) {
    if (!object_.is_object()) fail("a profile is a JSON object");
  }

  void read(const char* key, std::string& text) {
    const std::optional<json> value = take(key);
    if (!value) return;
    if (!value->is_string() || value->get<std::string>().empty()) fail("'{}' must be text", key);
    text = *value;
  }

  void read(const char* key, bool& flag) {
    const std::optional<json> value = take(key);
    if (!value) return;
    if (!value->is_boolean()) fail("'{}' must be true or false", key);
    flag = *value;
  }

  template <class Integer>
  void read(const char* key, Integer& number, int64_t low, int64_t high) {
    if (const std::optional<json> value = take(key)) number = integer(key, *value, low, high);
  }

  void read(const char* key, std::array<int64_t, 3>& axes, const std::array<int64_t, 3>& high) {
    const std::optional<json> value = take(key);
    if (!value) return;
    if (!value->is_array() || value->size() != axes.size()) fail("'{}' must be three numbers", key);
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = integer(key, (*value)[i], 1, high[i]);
  }

  void read_costs(const char* key, std::vector<double>& costs) {
    const std::optional<json> object = take(key);
    if (!object) return;
    if (!object->is_object()) fail("'{}' must be an object", key);
    for (const auto& [name, value] : object->items()) {
      const auto cost = std::ranges::find(gpu_costs(), name, &CostInfo::name);
      if (cost == gpu_costs().end()) fail("unknown cost '{}'; `ingot costs` lists them", name);
      if (!value.is_number() || !(value > 0 && value <= largest))
        fail("the cost '{}' must be a number above 0, up to {}", name, largest);
      costs[static_cast<size_t>(cost->cost)] = value;
    }
  }

  void ignore(const char* key) { take(key); }

  void finish() const {
    if (object_.empty()) return;
    fail("unknown key '{}'\n  the keys for this base are {}", object_.begin().key(), known_);
  }

 private:
  std::optional<json> take(const char* key) {
    known_ += fmt::format("{}{}", known_.empty() ? "" : ", ", key);
    const auto found = object_.find(key);
    if (found == object_.end()) return std::nullopt;
    std::optional<json> value(std::in_place, std::move(*found));
    object_.erase(found);
    return value;
  }

  static int64_t integer(const char* key, const json& value, int64_t low, int64_t high) {
    if (!value.is_number_integer() || value.get<int64_t>() < low || value.get<int64_t>() > high) {
      fail("'{}' must be a whole number from {} to {}", key, low, high);
    }
    return value;
  }

  json object_;
  std::string known_;
};

/// CUDA's limits are the hardware's, and cannot be passed. OpenCL's are just safe guesses.
void read_gpu(Keys& keys, Backend backend, GpuTraits& gpu) {
  const bool is_fixed = backend == Backend::cuda;
  const LaunchLimits most =
      is_fixed ? gpu.limits : LaunchLimits{{largest, largest, largest}, {1024, 1024, 1024}, 1024};
  keys.read("compute_units", gpu.compute_units, 1, 4096);
  if (gpu.mobile) {
    keys.read("image_side", gpu.image_side, 0, INT16_MAX);
    keys.read("tile_registers", gpu.tile_registers, 32, 256);
  } else {
    keys.read_costs("costs", gpu.costs);
  }
  keys.read("shared_bytes", gpu.shared_bytes, gpu.mobile ? 0 : 16 << 10,
            is_fixed ? most_shared_bytes(gpu.sm) : 1 << 20);
  keys.read("max_threads", gpu.limits.block_threads, is_fixed ? gpu.warp_size : 1,
            most.block_threads);
  if (!is_fixed) keys.read("max_block", gpu.limits.block, most.block);
  keys.read("max_grid", gpu.limits.grid, most.grid);
  keys.read("max_global", gpu.limits.global, {largest, largest, largest});
}

void read_cpu(Keys& keys, CpuTraits& cpu) {
  keys.read("l1_bytes", cpu.l1_bytes, 1 << 10, largest);
  keys.read("l2_bytes", cpu.l2_bytes, 1 << 10, largest);
  if (!cpu.microcontroller || cpu.triple.starts_with("thumbv6m")) return;
  bool unaligned_access = false;
  keys.read("unaligned_access", unaligned_access);
  if (unaligned_access) std::erase(cpu.features, "strict-align");
}

Target parse_profile(std::string_view text, const std::string& default_name) {
  Keys keys(json::parse(text));
  std::string base;
  keys.read("base", base);
  if (base.empty() || is_profile_path(base)) {
    fail("'base' must name a built-in target, such as \"opencl\"; `ingot targets` lists them");
  }
  Target target = resolve_target(base);
  std::string name = default_name;
  keys.read("name", name);
  target.name += ":" + name;
  if (target.is_gpu()) {
    read_gpu(keys, target.backend, target.gpu);
  } else {
    read_cpu(keys, target.cpu);
  }
  keys.ignore("measured");  // the probe's other findings
  keys.finish();
  return target;
}

Target read_profile(const std::string& path) {
  const FileBytes file = map_file(path);
  try {
    return parse_profile(file.text(), std::filesystem::path(path).stem());
  } catch (const json::exception& problem) {
    const std::string_view text = problem.what();
    fail("{}: not JSON: {}", path, text.substr(text.find("] ") + 2));
  } catch (const Error& problem) {
    fail("{}: {}", path, problem.what());
  }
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
  if (is_profile_path(name)) return read_profile(name);
  return name == "cpu" ? host_target() : find_target(name);
}

}  // namespace ingot
