// Decodes TensorProto and SparseTensorProto. The field numbers are those of onnx.proto.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "aot/import/model_limits.h"
#include "aot/import/onnx/proto.h"
#include "aot/import/onnx/wire.h"

namespace ingot::onnx {
namespace {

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

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: field.append_integers(tensor.shape); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4:
      case 10: tensor.floats.push_back(field.fixed_width_bytes()); break;
      case 5:
      case 7:
      case 11: field.append_integers(tensor.integers); break;
      case 8: tensor.name = field.text(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 13: tensor.external.insert(parse_entry(field.bytes())); break;
      case 14: tensor.is_external = field.integer() == 1; break;
    }
  });
  return tensor;
}

void check_shape(const Dims& shape, const std::string& name) {
  if (std::ssize(shape) > limits::rank) {
    fail("tensor '{}' has rank {}, above the limit of {}", name, shape.size(), limits::rank);
  }
  if (std::ranges::any_of(shape,
                          [](int64_t size) { return size < 0 || size > limits::elements; }) ||
      element_count(shape) > limits::elements) {
    fail("tensor '{}' has shape {}: sizes cannot be negative, and the limit is {} elements", name,
         to_string(to_shape(shape)), limits::elements);
  }
}

/// The elements of the typed fields, laid out as raw data is.
std::string typed_bytes(const TensorProto& tensor, DType dtype) {
  std::string joined;
  for (const std::string_view run : tensor.floats) joined += run;
  for (const int64_t value : tensor.integers) {
    joined.append(reinterpret_cast<const char*>(&value), bytes(dtype));
  }
  return joined;
}

size_t external_number(const TensorProto& tensor, const std::string& key, size_t otherwise) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return otherwise;
  const std::string& text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("tensor '{}' has an external {} of '{}'", tensor.name, key, text);
  }
  return number;
}

Tensor unpack_nibbles(DType dtype, const Dims& shape, std::string_view packed) {
  TensorBuffer buffer(dtype, shape);
  const std::span<uint8_t> elements = buffer.as<uint8_t>();
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] = (static_cast<uint8_t>(packed[i / 2]) >> (i % 2 * 4)) & 0xf;
  }
  return buffer.tensor();
}

}  // namespace

DType to_dtype(int64_t element_type) {
  struct Row {
    std::optional<DType> dtype;
    std::string_view name;
  };
  constexpr auto rows = std::to_array<Row>({
      {{}, "undefined"},   {DType::f32},      {DType::u8},         {DType::i8},
      {DType::u16},        {DType::i16},      {DType::i32},        {DType::i64},
      {{}, "string"},      {DType::boolean},  {DType::f16},        {DType::f64},
      {DType::u32},        {DType::u64},      {{}, "complex64"},   {{}, "complex128"},
      {DType::bf16},       {DType::f8e4m3fn}, {DType::f8e4m3fnuz}, {DType::f8e5m2},
      {DType::f8e5m2fnuz}, {DType::u4},       {DType::i4},         {DType::f4e2m1},
      {DType::f8e8m0},     {{}, "uint2"},     {{}, "int2"},        {{}, "float6e2m3"},
      {{}, "float6e3m2"},
  });
  if (element_type < 0 || element_type >= std::ssize(rows))
    fail("element type {} is not supported", element_type);
  const Row& row = rows[element_type];
  if (!row.dtype) fail("element type {} is not supported", row.name);
  return *row.dtype;
}

Tensor TensorReader::read(const EncodedTensor& encoded) {
  return encoded.is_sparse ? read_sparse(encoded.bytes) : read_dense(encoded.bytes);
}

const MappedFile& TensorReader::external_file(const std::string& location) {
  if (!positions_.contains(location)) {
    files_.push_back(map_file_beside(files_[0].path, location));
    positions_[location] = files_.size() - 1;
  }
  return files_[positions_[location]];
}

Tensor TensorReader::read_dense(std::string_view bytes) {
  TensorProto tensor = parse_tensor(bytes);
  const DType dtype = to_dtype(tensor.element_type);
  check_shape(tensor.shape, tensor.name);
  const auto needed = static_cast<size_t>(ceil_div(element_count(tensor.shape) * bits(dtype), 8));

  std::string_view data = tensor.floats.size() == 1 ? tensor.floats[0] : tensor.raw;
  std::shared_ptr<const void> owner = files_[0].owner;
  if (tensor.is_external) {
    const std::string& location = tensor.external["location"];
    const MappedFile& file = external_file(location);
    const size_t offset = external_number(tensor, "offset", 0);
    if (offset > file.bytes.size() || needed > file.bytes.size() - offset) {
      fail(
          "weights file '{}' is truncated: it has {} bytes, but tensor '{}' takes {} from offset "
          "{}",
          location, file.bytes.size(), tensor.name, needed, offset);
    }
    data = file.bytes.substr(offset, external_number(tensor, "length", needed));
    owner = file.owner;
  } else if (data.empty()) {
    const auto joined = std::make_shared<const std::string>(typed_bytes(tensor, dtype));
    data = *joined;
    owner = joined;
  }
  if (data.size() != needed) {
    fail("tensor '{}' is damaged: {}{} takes {} bytes, but it holds {}", tensor.name,
         to_string(dtype), to_string(to_shape(tensor.shape)), needed, data.size());
  }
  if (bits(dtype) == 4) return unpack_nibbles(dtype, tensor.shape, data);
  // Generated code relies on a boolean being 0 or 1.
  if (dtype == DType::boolean)
    return convert(Tensor::borrow(DType::u8, tensor.shape, data.data(), owner), dtype);
  return Tensor::borrow(dtype, tensor.shape, data.data(), owner);
}

Tensor TensorReader::read_sparse(std::string_view bytes) {
  Tensor values = Tensor::splat({}, {0});
  Dims indices;
  Dims shape;
  for_each_field(bytes, [&](Field& field) {
    if (field.number() == 1) values = read_dense(field.bytes());
    if (field.number() == 2) indices = read_dense(field.bytes()).to_integers();
    if (field.number() == 3) field.append_integers(shape);
  });
  check_shape(shape, "sparse");
  // Each value has one row-major position, or one coordinate an axis.
  const Dims strides = std::ssize(indices) == values.size() ? Dims{1} : row_major_strides(shape);
  if (std::ssize(indices) != values.size() * std::ssize(strides))
    fail("a sparse tensor has too few indices");
  TensorBuffer buffer(values.dtype, shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    uint64_t position = 0;
    for (size_t k = 0; k < strides.size(); ++k)
      position += static_cast<uint64_t>(indices[(i * strides.size()) + k]) * strides[k];
    if (position >= static_cast<uint64_t>(element_count(shape)))
      fail("a sparse tensor has an index outside its shape");
    buffer.set(static_cast<int64_t>(position), values.at(i));
  }
  return buffer.tensor();
}

}  // namespace ingot::onnx
