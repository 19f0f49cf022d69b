// Python's arrays as the loader's tensors: NumPy's through its C API, and all others by DLPack.
#pragma once

#include <span>
#include <vector>

#include "python/binding/interface.h"

namespace ingot::python {

/// Call it before anything else here.
void import_numpy();

/// Where a model takes tensors besides host memory.
struct Gpu {
  int ordinal = -1;  // of a CUDA device, if it runs on just one
  void* stream = nullptr;
};

/// Keeps a dense, row-major array alive for the length of a call.
struct Array {
  /// The caller's own array. Only an input that NumPy holds in another layout is copied.
  static Array borrow(nb::handle value, const Port& port, const Gpu& gpu);
  /// A new NumPy array.
  static Array allocate(const Port& port, std::span<const int64_t> shape);

  ingot_tensor tensor() const;

  nb::object owner;
  std::vector<int64_t> shape;
  void* data = nullptr;
  size_t bytes = 0;
  ingot_memory memory = INGOT_HOST;
  nb::ndarray<nb::ro> lease;  // from DLPack
};

}  // namespace ingot::python
