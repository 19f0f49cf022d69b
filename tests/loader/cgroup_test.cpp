#include <doctest/doctest.h>

#include <filesystem>
#include <map>

#include "loader/platform/platform.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

/// Of 16 processors, given /proc/self/cgroup and the files under /sys/fs/cgroup.
uint32_t processors(const std::string& groups, const std::map<std::string, std::string>& files) {
  const Folder root;
  const auto add = [&](const std::string& name, const std::string& contents) {
    const std::filesystem::path path = root / name;
    std::filesystem::create_directories(path.parent_path());
    write_file(path, contents + "\n");
  };
  if (!groups.empty()) add("proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) add("sys/fs/cgroup/" + name, contents);
  return ingot_within_cpu_quota((root / ".").c_str(), 16);
}

TEST_CASE("the smallest quota of a version 2 cgroup and its ancestors limits the threads") {
  CHECK(processors("0::/", {{"cpu.max", "250000 100000"}}) == 3);
  CHECK(processors("", {{"cpu.max", "200000 100000"}}) == 2);
  CHECK(processors("0::/a/b:c", {{"a/b:c/cpu.max", "1000 100000"}}) == 1);
  CHECK(processors("0::/a/b/c", {{"a/cpu.max", "400000 100000"},
                                 {"a/b/cpu.max", "max 100000"},
                                 {"a/b/c/cpu.max", "800000 100000"},
                                 {"other/cpu.max", "100000 100000"}}) == 4);
  CHECK(processors("0::/", {{"cpu.max", "9900000 100000"}}) == 16);
  CHECK(processors("nonsense\n0::/", {{"cpu.max", "100000 0"}}) == 16);
}

TEST_CASE("so does that of a version 1 cgroup, in a container too") {
  const auto quota = [](const std::string& folder, const std::string& microseconds) {
    return std::map<std::string, std::string>{{folder + "/cpu.cfs_quota_us", microseconds},
                                              {folder + "/cpu.cfs_period_us", "50000"}};
  };
  const std::string groups = "5:cpuset:/other\n4:cpuacct,cpu:/docker/a\n0::/";
  CHECK(processors(groups, quota("cpu/docker/a", "100000")) == 2);
  CHECK(processors(groups, quota("cpu", "150000")) == 3);
  CHECK(processors(groups, quota("cpu/other", "50000")) == 16);
  CHECK(processors(groups, quota("cpu", "-1")) == 16);
}

}  // namespace
}  // namespace ingot::sample
