// Buffers, and how a tensor lies in one.
#pragma once

#include <optional>

#include "ir/layout.h"
#include "ir/program.h"
#include "ir/weights.h"

namespace ingot {

/// Buffer 0 holds the caller's symbols.
struct Buffer {
  Region region;  // in the arena and among the constants, its place is settled last
  std::optional<PackedConstant> constant;
  std::optional<Image> image;
  bool keeps_size = false;             // a kernel counts on the zeros beyond the image's edges
  std::optional<WeightFormat> format;  // if the constant is a weight matrix
  std::optional<int> symbol;           // whose value it is, if a `node::Define` writes it
};

struct Placement {
  int buffer = -1;  // -1 for a tensor that is not stored
  Layout layout;

  explicit operator bool() const { return buffer >= 0; }
};

}  // namespace ingot
