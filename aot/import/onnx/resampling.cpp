// Operators that read images between their pixels.
#include <algorithm>
#include <array>
#include <cmath>

#include "aot/import/model_limits.h"
#include "aot/import/onnx/operators.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/ops/resize.h"

namespace ingot::onnx {
namespace {

using namespace ops;

Resize::Filter filter_of(Call& call, std::string_view otherwise) {
  using enum Resize::Filter;
  if (!call.has("mode")) return otherwise == "linear" ? linear : nearest;
  return call.choice<Resize::Filter>("mode", {{"nearest", nearest},
                                              {"linear", linear},
                                              {"bilinear", linear},
                                              {"cubic", cubic},
                                              {"bicubic", cubic}});
}

Resize resize_attributes(Call& call) {
  using enum Resize::Grid;
  using enum Resize::Rounding;
  Resize how{.filter = filter_of(call, "nearest")};
  how.grid = call.choice<Resize::Grid>("coordinate_transformation_mode",
                                       {{"half_pixel", half_pixel},
                                        {"half_pixel_symmetric", half_pixel_symmetric},
                                        {"pytorch_half_pixel", half_pixel_or_first},
                                        {"tf_half_pixel_for_nn", half_pixel_unshifted},
                                        {"align_corners", align_corners},
                                        {"asymmetric", asymmetric},
                                        {"tf_crop_and_resize", crop}});
  how.rounding = call.choice<Resize::Rounding>("nearest_mode", {{"round_prefer_floor", half_down},
                                                                {"round_prefer_ceil", half_up},
                                                                {"floor", down},
                                                                {"ceil", up}});
  how.cubic_coefficient = call.real("cubic_coeff_a", -0.75);
  how.antialias = call.flag("antialias");
  how.exclude_outside = call.flag("exclude_outside");
  how.outside = call.real("extrapolation_value", 0);
  return how;
}

Index scaled_extent(const Index& extent, double scale) {
  if (!(scale > 0) || scale * static_cast<double>(extent.high()) > limits::elements)
    fail("{} cannot be a scale here", scale);
  // In f32, as exporters expect: 10 × 0.7f is 7, though it is a little less in f64.
  if (extent.is_constant() && scale != std::floor(scale)) {
    return static_cast<int64_t>(static_cast<float>(extent.constant()) * static_cast<float>(scale));
  }
  constexpr int64_t denominator = 1024;
  const double numerator = scale * denominator;
  if (numerator != std::floor(numerator)) fail("a variable length cannot be scaled by {}", scale);
  return extent * static_cast<int64_t>(numerator) / denominator;
}

std::vector<Resize::Axis> axes_by_scale(Value x, const Dims& chosen,
                                        const std::vector<double>& scales) {
  if (scales.size() != chosen.size())
    fail("{} scales do not fit {} axes", scales.size(), chosen.size());
  std::vector<Resize::Axis> result;
  for (size_t i = 0; i < chosen.size(); ++i) {
    result.push_back({x.axis(chosen[i]), scaled_extent(x.extent(chosen[i]), scales[i]), scales[i]});
  }
  return result;
}

std::vector<Resize::Axis> axes_by_size(Call& call, const Dims& chosen) {
  enum class Policy : uint8_t { stretch, not_larger, not_smaller };
  const Value x = call.input(0);
  const Shape sizes = call.known_indices(3);
  if (sizes.size() != chosen.size())
    fail("{} sizes do not fit {} axes", sizes.size(), chosen.size());
  std::vector<Resize::Axis> result;
  for (size_t i = 0; i < chosen.size(); ++i) result.push_back({x.axis(chosen[i]), sizes[i]});
  const auto policy =
      call.choice<Policy>("keep_aspect_ratio_policy", {{"stretch", Policy::stretch},
                                                       {"not_larger", Policy::not_larger},
                                                       {"not_smaller", Policy::not_smaller}});
  if (policy == Policy::stretch || result.empty()) return result;

  std::vector<double> scales;
  for (const Resize::Axis& along : result) {
    scales.push_back(static_cast<double>(fixed(along.extent)) /
                     static_cast<double>(x.size(along.axis)));
  }
  const double scale =
      policy == Policy::not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Resize::Axis& along : result)
    along = {along.axis, std::llround(scale * static_cast<double>(x.size(along.axis))), scale};
  return result;
}

/// Upsample, and Resize at opset 10.
Results upsample(Call& call) {
  const Value x = call.input(0);
  const std::vector<double> scales =
      call.has(1) ? call.known(1).to_doubles()
      : call.has("scales")
          ? call.attribute("scales").reals
          : std::vector<double>{1, 1, call.real("height_scale", 1), call.real("width_scale", 1)};
  Value result = x;
  for (const Resize::Axis& along : axes_by_scale(x, axes_from(x, 0), scales)) {
    result = resize(result, {{along},
                             filter_of(call, "nearest"),
                             Resize::Grid::asymmetric,
                             along.scale < 1 ? Resize::Rounding::up : Resize::Rounding::down});
  }
  return result;
}

Results resize_as_asked(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Value x = call.input(0);
  const Dims chosen = call.integers("axes", axes_from(x, 0));
  Resize how = resize_attributes(call);
  const bool has_sizes = call.has(3) && !call.input(3).is_empty();
  how.axes =
      has_sizes ? axes_by_size(call, chosen) : axes_by_scale(x, chosen, call.known(2).to_doubles());
  if (how.grid == Resize::Grid::crop) {
    const std::vector<double> region = call.known(1).to_doubles();
    if (region.size() != 2 * chosen.size())
      fail("the region must have a start and an end for {} axes", chosen.size());
    for (size_t i = 0; i < chosen.size(); ++i) {
      how.axes[i].start = region[i];
      how.axes[i].end = region[chosen.size() + i];
    }
  }
  return resize(x, how);
}

constexpr auto table = std::to_array<Operator>({
    {"Resize", resize_as_asked,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", upsample, "height_scale mode scales width_scale"},
});

}  // namespace

Operators resampling_operators() { return table; }

}  // namespace ingot::onnx
