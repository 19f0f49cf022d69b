#include "aot/import/json/tensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "aot/import/source/model_limits.h"
#include "aot/io/tensor_file.h"
#include "ir/elements.h"

namespace ingot::json {
namespace {

using Kind = Element::Kind;

void collect(const Element& element, std::span<const int64_t> shape,
             std::vector<const Element*>& leaves) {
  if (shape.empty()) return leaves.push_back(&element);
  if (std::ssize(element.items()) != shape[0]) {
    element.reject(fmt::format("expected {} items, like its neighbours, but found {}", shape[0],
                               element.items().size()));
  }
  for (const Element& item : element.items()) collect(item, shape.subspan(1), leaves);
}

/// One value fills a shape, and a flat or nested array gives its elements in row-major order.
Tensor from_values(const Element& values, DType dtype, const std::optional<Dims>& shape) {
  if (!values.is(Kind::array))
    return Tensor::splat(read_scalar(values, dtype), shape.value_or(Dims{}));
  Dims nesting;
  for (const Element* level = &values; level->is(Kind::array); level = level->children.data()) {
    nesting.push_back(std::ssize(level->children));
    if (level->children.empty()) break;
  }
  std::vector<const Element*> leaves;
  collect(values, nesting, leaves);
  if (shape && *shape != nesting && nesting != Dims{element_count(*shape)}) {
    values.reject(fmt::format("values of shape {} do not fit {}", to_string(to_shape(nesting)),
                              to_string(to_shape(*shape))));
  }
  TensorBuffer buffer(dtype, shape.value_or(nesting));
  for (int64_t i = 0; i < std::ssize(leaves); ++i) buffer.set(i, read_scalar(*leaves[i], dtype));
  return buffer.tensor();
}

DType safetensors_dtype(const std::string& name) {
  std::string lower;
  for (const char character : name) {
    if (character != '_')
      lower += static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  }
  const std::optional<DType> dtype = lower == "f8e4m3" ? DType::f8e4m3fn : parse_dtype(lower);
  if (!dtype || bits(*dtype) < 8) fail("dtype {} is not supported", name);
  return *dtype;
}

Tensor from_safetensors(const Element& entry, std::string_view data, const MappedFile& file) {
  const DType dtype = safetensors_dtype(entry["dtype"].text());
  const Dims shape = entry["shape"].integers();
  const Dims span = entry["data_offsets"].integers();
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }) || span.size() != 2 ||
      span[0] < 0 || span[1] - span[0] != element_count(shape) * bytes(dtype)) {
    fail("the offsets of '{}' do not fit its shape", entry.key);
  }
  if (span[1] > std::ssize(data)) fail("it is truncated: '{}' lies beyond its end", entry.key);
  return Tensor::borrow(dtype, shape, data.data() + span[0], file.owner);
}

/// Errors in another file are placed where the graph names that file.
void within_file(const Element& location, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    location.reject(fmt::format("{}: {}", location.text(), error.what()));
  }
}

}  // namespace

DType read_dtype(const Element& element) {
  const std::optional<DType> dtype = parse_dtype(element.text());
  if (!dtype) {
    element.reject(
        fmt::format("there is no dtype \"{}\"; the usual ones are f32, f16, bf16, f64, "
                    "i8 to i64, u8 to u64 and bool",
                    element.text()));
  }
  return *dtype;
}

bool is_literal(const Element& element) { return element.is_number() || element.is(Kind::boolean); }

Scalar read_scalar(const Element& element, DType dtype) {
  if (is_float(dtype)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (element.characters == "nan") return Scalar::of(dtype, std::nan(""));
    if (element.characters == "inf") return Scalar::of(dtype, infinity);
    if (element.characters == "-inf") return Scalar::of(dtype, -infinity);
    return Scalar::of(dtype, element.number());
  }
  const double real =
      element.is(Kind::boolean) && dtype == DType::boolean ? element.real : element.number();
  const Scalar value =
      element.is(Kind::real) ? Scalar::of(dtype, real) : Scalar::of_integer(dtype, element.whole);
  if (value.as_double() != real)
    element.reject(fmt::format("{} is not a value of {}", real, to_string(dtype)));
  return value;
}

const TensorReader::Source& TensorReader::open(const std::string& location) {
  if (const auto found = sources_.find(location); found != sources_.end()) return found->second;
  Source source{map_file_beside(files_[0], location)};
  files_.push_back(source.file.path);
  const std::string_view bytes = source.file.bytes;
  if (!bytes.starts_with("\x93NUMPY")) {
    if (bytes.size() < 9 || bytes[8] != '{') fail("it is neither a .npy nor a safetensors file");
    const auto length = load_element<uint64_t>(reinterpret_cast<const std::byte*>(bytes.data()), 0);
    if (length > bytes.size() - 8) fail("it is truncated within its header");
    source.header = parse(bytes.substr(8, length)).root;
    source.data = bytes.substr(8 + length);
  }
  return sources_[location] = std::move(source);
}

Tensor TensorReader::from_file(const Element& declaration) {
  const Element& location = declaration["file"];
  const std::string& path = location.text();
  const Element* named = declaration.find("tensor");
  const std::string& name = named != nullptr ? named->text() : declaration.key;
  std::optional<DType> expected;
  if (declaration.find("dtype") != nullptr) expected = read_dtype(declaration["dtype"]);
  Tensor tensor;
  within_file(location, [&] {
    const Source& source = open(path);
    if (!source.header) {
      if (named != nullptr) fail("a .npy file has no named tensors");
      tensor = read_tensor(source.file.path.string(), expected);
      return;
    }
    const Element* entry = source.header->find(name);
    if (entry == nullptr) fail("it has no tensor '{}'", name);
    tensor = from_safetensors(*entry, source.data, source.file);
  });
  if (expected && *expected != tensor.dtype) {
    declaration["dtype"].reject(fmt::format("the file holds {}", to_string(tensor.dtype)));
  }
  return tensor;
}

Tensor TensorReader::read(const Element& declaration, const Scope& scope) {
  std::optional<Dims> shape;
  if (declaration.find("shape") != nullptr) shape = bounds(scope.shape(declaration["shape"]));
  Tensor tensor;
  if (declaration.find("file") != nullptr) {
    tensor = from_file(declaration);
    if (shape && *shape != tensor.shape) {
      declaration["shape"].reject(
          fmt::format("the file holds {}", to_string(to_shape(tensor.shape))));
    }
  } else if (const Element* values = declaration.find("values")) {
    tensor = from_values(*values, read_dtype(declaration["dtype"]), shape);
  } else {
    tensor = Tensor::splat(Scalar::of(read_dtype(declaration["dtype"]), 0),
                           bounds(scope.shape(declaration["shape"])));
  }
  declaration.require_all_read();
  if (tensor.rank() > limits::rank || tensor.size() > limits::elements) {
    fail("a tensor has at most {} axes and {} elements", limits::rank, limits::elements);
  }
  return tensor;
}

}  // namespace ingot::json
