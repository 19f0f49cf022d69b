// A TFLite file whose structure has been verified. Every number that refers to another part of the
// file is checked where it is followed, so a damaged file gives an `Error` and nothing worse.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aot/import/tflite/schema_generated.h"
#include "ir/error.h"
#include "ir/tensor.h"

namespace ingot::tflite {

/// How a tensor holds real numbers: (integer - zero point) × scale, if it has scales.
struct Encoding {
  DType dtype = DType::f32;
  std::vector<float> scales;  // one, or one for each position along `axis`
  Dims zero_points;           // as many as scales
  int axis = 0;

  bool is_quantized() const { return !scales.empty(); }
  /// These refuse anything but one scale for the whole tensor.
  float scale() const;
  int32_t zero() const;
  /// The range of the dtype.
  int32_t lowest() const;
  int32_t highest() const;
};

/// An absent vector is an empty one.
template <class Element>
int64_t size_of(const flatbuffers::Vector<Element>* vector) {
  return vector == nullptr ? 0 : vector->size();
}

template <class Element>
auto element(const flatbuffers::Vector<Element>* vector, int64_t number, const char* what) {
  if (number < 0 || number >= size_of(vector)) {
    fail("the file is damaged: it refers to {} {}, but has {}", what, number, size_of(vector));
  }
  return vector->Get(number);
}

Dims to_dims(const flatbuffers::Vector<int32_t>* vector);
std::string to_text(const flatbuffers::String* text);

/// Four-bit integers are widened to eight.
DType dtype_of(const schema::Tensor& tensor);
Dims shape_of(const schema::Tensor& tensor);
Encoding encoding_of(const schema::Tensor& tensor);

class File {
 public:
  /// `owner` keeps the bytes alive for the constants that point into them.
  File(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  const schema::Model& model() const { return *model_; }
  const schema::Subgraph& subgraph(int64_t number) const;
  std::span<const std::byte> buffer(int64_t number) const;
  /// The name of a builtin operator, as in "CONV_2D", or else a description.
  std::string operator_name(const schema::Operator& op) const;
  /// The value of a tensor, if the file holds one.
  std::optional<Tensor> constant(const schema::Tensor& tensor) const;

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  const schema::Model* model_;
};

}  // namespace ingot::tflite
