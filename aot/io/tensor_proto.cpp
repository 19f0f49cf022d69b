// The field numbers are those of onnx.proto.
#include "aot/io/tensor_proto.h"

#include <algorithm>
#include <array>

#include "aot/io/dtype_codes.h"
#include "aot/io/wire.h"

namespace ingot {
namespace {

enum Number : uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14,
};

/// The elements of the typed fields, laid out as raw data is.
std::string typed_bytes(const TensorProto& proto, DType dtype) {
  std::string joined;
  for (const std::string_view run : proto.floats) joined += run;
  for (const int64_t value : proto.integers) {
    joined.append(reinterpret_cast<const char*>(&value), bytes(dtype));
  }
  return joined;
}

/// ONNX packs four-bit elements two to a byte, the first in the low half.
Tensor unpack_nibbles(DType dtype, const Dims& shape, std::string_view packed) {
  TensorBuffer buffer(dtype, shape);
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    buffer.data()[i] = (static_cast<std::byte>(packed[i / 2]) >> (i % 2 * 4)) & std::byte{0xf};
  }
  return buffer.tensor();
}

}  // namespace

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto proto;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case dims: field.append_integers(proto.shape); break;
      case data_type: proto.element_type = field.integer(); break;
      case float_data:
      case double_data: proto.floats.push_back(field.fixed_width_bytes()); break;
      case int32_data:
      case int64_data:
      case uint64_data: field.append_integers(proto.integers); break;
      case name: proto.name = field.text(); break;
      case raw_data: proto.raw = field.bytes(); break;
      case external_data: proto.external.insert(parse_entry(field.bytes())); break;
      case data_location: proto.is_external = field.integer() == 1; break;
    }
  });
  return proto;
}

size_t raw_size(const TensorProto& proto) {
  if (std::ranges::any_of(proto.shape, [](int64_t size) { return size < 0; })) {
    fail("tensor '{}' has shape {}: sizes cannot be negative", proto.name,
         to_string(to_shape(proto.shape)));
  }
  return ceil_div(element_count(proto.shape) * bits(dtype_of_onnx(proto.element_type)), 8);
}

Tensor decode_tensor(const TensorProto& proto, std::shared_ptr<const void> owner) {
  const DType dtype = dtype_of_onnx(proto.element_type);
  std::string_view data = proto.floats.size() == 1 ? proto.floats[0] : proto.raw;
  if (data.empty()) {
    const auto joined = std::make_shared<const std::string>(typed_bytes(proto, dtype));
    data = *joined;
    owner = joined;
  }
  if (data.size() != raw_size(proto)) {
    fail("tensor '{}' is damaged: {}{} takes {} bytes, but it holds {}", proto.name,
         to_string(dtype), to_string(to_shape(proto.shape)), raw_size(proto), data.size());
  }
  if (bits(dtype) == 4) return unpack_nibbles(dtype, proto.shape, data);
  // Generated code relies on a boolean being 0 or 1.
  if (dtype == DType::boolean)
    return convert(Tensor::borrow(DType::u8, proto.shape, data.data(), owner), dtype);
  return Tensor::borrow(dtype, proto.shape, data.data(), owner);
}

DType dtype_of_onnx(int64_t element_type) {
  if (const std::optional<DType> dtype = dtype_of_code(element_type)) return *dtype;
  constexpr auto lacking = std::to_array<std::pair<int64_t, std::string_view>>({
      {0, "undefined"},
      {8, "string"},
      {14, "complex64"},
      {15, "complex128"},
      {25, "uint2"},
      {26, "int2"},
      {27, "float6e2m3"},
      {28, "float6e3m2"},
  });
  for (const auto& [code, word] : lacking) {
    if (code == element_type) fail("element type {} is not supported", word);
  }
  fail("element type {} is not supported", element_type);
}

}  // namespace ingot
