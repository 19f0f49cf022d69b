// Holds what an operator is given to the limits of model_limits.h, so that it may multiply a size
// by a small number without a check.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

void check_limits(Value value);

}  // namespace ingot::ops
