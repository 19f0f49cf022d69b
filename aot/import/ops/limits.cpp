#include "aot/import/ops/limits.h"

#include <algorithm>

#include "aot/import/source/model_limits.h"
#include "ir/error.h"

namespace ingot::ops {

void check_limits(Value value) {
  if (value.rank() > limits::rank)
    fail("rank {} is above the limit of {}", value.rank(), limits::rank);
  const Dims sizes = bounds(value.shape());
  if (element_count(sizes) > limits::elements ||
      std::ranges::any_of(sizes, [](int64_t size) { return size > limits::elements; })) {
    fail("shape {} is above the limit of {} elements", to_string(value.shape()), limits::elements);
  }
}

}  // namespace ingot::ops
