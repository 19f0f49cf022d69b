// The tensors that a JSON graph writes out, or takes from .npy and safetensors files beside it.
#pragma once

#include <map>

#include "aot/import/json/scope.h"
#include "aot/import/source/source.h"

namespace ingot::json {

DType read_dtype(const Element& element);
/// Whether it is a number or a boolean.
bool is_literal(const Element& element);
/// Also takes "inf", "-inf" and "nan". Refuses a number that an integer dtype does not hold.
Scalar read_scalar(const Element& element, DType dtype);

class TensorReader {
 public:
  explicit TensorReader(std::filesystem::path model) : files_{std::move(model)} {}

  /// From "file" and "tensor", or from "dtype", "shape" and "values". Without values, it is zeros.
  Tensor read(const Element& declaration, const Scope& scope);
  /// All that have been read, the model first.
  const std::vector<std::filesystem::path>& files() const { return files_; }

 private:
  struct Source {
    MappedFile file;
    std::optional<Element> header;  // of a safetensors file
    std::string_view data;
  };

  const Source& open(const std::string& location);
  Tensor from_file(const Element& declaration);

  std::vector<std::filesystem::path> files_;
  std::map<std::string, Source> sources_;
};

}  // namespace ingot::json
