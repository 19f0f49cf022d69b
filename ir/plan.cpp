#include <array>

#include "ir/error.h"
#include "ir/program.h"

namespace ingot {
namespace {

void verify_launch(const Launch& launch, int position, const Plan& plan, const Variant& variant) {
  const Kernel& kernel = variant.kernels.at(launch.kernel);
  expect(launch.arguments.size() == kernel.parameters.size(), "a launch gives every parameter");
  expect(kernel.scratch_bytes <= plan.scratch_bytes, "a kernel's scratch is there");
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const Region& region = launch.arguments[i];
    const int64_t end = region.offset + region.bytes;
    expect(region.offset >= 0, "a region has been placed");
    expect(region.space != Space::arena || end <= plan.arena_bytes, "a region is inside the arena");
    expect(
        region.space != Space::constants || end <= variant.constants.at(region.index).byte_size(),
        "a region is inside its constant");
    const bool is_image = region.space == Space::image;
    expect(is_image == kernel.parameters[i].is_image, "an image is given as an image");
    const bool read_only = (is_image && variant.images.at(region.index).constant) ||
                           region.space == Space::constants || region.space == Space::input ||
                           region.space == Space::dims;
    expect(!read_only || !kernel.parameters[i].writes, "nothing read-only is written");
  }
  for (const int earlier : launch.after) {
    expect(earlier < position && std::holds_alternative<Launch>(plan.steps.at(earlier)),
           "a launch waits for earlier launches");
  }
}

std::string describe(const Launch& launch, const Variant& variant) {
  constexpr std::array spaces{"constant", "state", "arena", "input",
                              "output",   "dims",  "image", "status"};
  const Kernel& kernel = variant.kernels.at(launch.kernel);
  std::string text = (launch.barrier ? "barrier, " : "") + kernel.name;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const Region& region = launch.arguments[i];
    text += fmt::format(" {}{}{}[{}+{}]", kernel.parameters.at(i).writes ? "->" : "",
                        spaces.at(static_cast<size_t>(region.space)), region.index, region.offset,
                        region.bytes);
  }
  if (!launch.after.empty()) text += " after";
  for (const int earlier : launch.after) text += fmt::format(" {}", earlier);
  return text;
}

}  // namespace

void verify(const Plan& plan, const Variant& variant) {
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (const auto* launch = std::get_if<Launch>(&plan.steps[i])) {
      verify_launch(*launch, i, plan, variant);
    } else {
      expect(i + std::get<Repeat>(plan.steps[i]).length < std::ssize(plan.steps),
             "a repeat ends inside the plan");
    }
  }
}

std::string to_string(const Plan& plan, const Variant& variant) {
  std::string text = fmt::format("arena {}; scratch {}\n", plan.arena_bytes, plan.scratch_bytes);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (const auto* launch = std::get_if<Launch>(&plan.steps[i])) {
      text += fmt::format("{}: {}\n", i, describe(*launch, variant));
    } else {
      const auto& repeat = std::get<Repeat>(plan.steps[i]);
      text +=
          fmt::format("{}: repeat the next {} steps {} times\n", i, repeat.length, repeat.count);
    }
  }
  return text;
}

}  // namespace ingot
