// Copies a finished kernel into one that is being written.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace ingot {

/// Appends the instructions of `kernel` to the builder's current block. `supply` gives the value
/// that stands for each thing that its launch would have supplied.
void splice(Builder& builder, const Kernel& kernel,
            const std::function<Value(const instruction::Builtin&)>& supply);

}  // namespace ingot
