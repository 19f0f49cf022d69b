#include "aot/session/compare.h"

#include <algorithm>
#include <cmath>

#include "ir/error.h"

namespace ingot {
namespace {

std::string type_of(const Tensor& tensor) {
  return fmt::format("{}{}", to_string(tensor.dtype), to_string(to_shape(tensor.shape)));
}

/// The difference at each element: infinite where there must be none, but is.
std::vector<double> differences(const Tensor& actual, const Tensor& expected, double& largest) {
  std::vector<double> result;
  if (!is_float(expected.dtype)) {
    const std::vector<int64_t> wanted = expected.to_integers();
    for (const int64_t value : actual.to_integers())
      result.push_back(value == wanted[result.size()] ? 0 : INFINITY);
    return result;
  }
  const std::vector<double> wanted = expected.to_doubles();
  for (const double value : actual.to_doubles()) {
    const double other = wanted[result.size()];
    const bool same = value == other || (std::isnan(value) && std::isnan(other));
    const bool comparable =
        std::isfinite(value) && std::isfinite(other) && !is_storage_only(expected.dtype);
    const double difference = comparable ? std::abs(value - other) : INFINITY;
    result.push_back(same ? 0 : difference);
    if (std::isfinite(other)) largest = std::max(largest, std::abs(other));
  }
  return result;
}

}  // namespace

Comparison compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return {INFINITY, fmt::format("is {}, but should be {}", type_of(actual), type_of(expected))};
  }
  double largest = 0;
  const std::vector<double> errors = differences(actual, expected, largest);
  if (errors.empty()) return {};
  const double scale = largest > 0 ? largest : 1;
  const auto worst = std::ranges::max_element(errors);
  const auto wrong =
      std::ranges::count_if(errors, [&](double error) { return error > tolerance * scale; });
  if (wrong == 0) return {*worst / scale};
  const int64_t position = worst - errors.begin();
  return {*worst / scale,
          fmt::format("differs in {} of {} elements; at {} it is {}, but should be {}", wrong,
                      errors.size(), to_string(unflatten(position, expected.shape)),
                      to_string(actual.at(position)), to_string(expected.at(position)))};
}

}  // namespace ingot
