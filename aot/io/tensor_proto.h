// ONNX's TensorProto, as it lies in a model or in a file of its own. Damage throws `Error`.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor.h"

namespace ingot {

/// Its views are of the bytes that were parsed.
struct TensorProto {
  std::string name;
  int64_t element_type = 0;
  Dims shape;
  std::string_view raw;
  std::vector<std::string_view> floats;  // runs of floats or doubles
  Dims integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

TensorProto parse_tensor(std::string_view bytes);
/// The size of its elements as raw data. Refuses an unknown type and an impossible shape.
size_t raw_size(const TensorProto& proto);
/// Borrows the data where it can, so `owner` must keep the views alive.
Tensor decode_tensor(const TensorProto& proto, std::shared_ptr<const void> owner);

/// Refuses, by name, the element types that Ingot lacks.
DType dtype_of_onnx(int64_t element_type);

}  // namespace ingot
