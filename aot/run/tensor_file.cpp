#include "aot/run/tensor_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "aot/bundle/codes.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// The number of elements, refusing a shape that no file could match.
int64_t checked_count(const Dims& shape) {
  int64_t nonzero = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(nonzero, std::max<int64_t>(extent, 1), &nonzero) ||
        nonzero > int64_t{1} << 56) {
      fail("its shape is impossible");
    }
  }
  return element_count(shape);
}

void check_size(size_t found, int64_t needed, std::string_view unit) {
  if (static_cast<int64_t>(found) == needed) return;
  fail("{}it holds {} {}, but its shape needs {}",
       static_cast<int64_t>(found) < needed ? "truncated: " : "", found, unit, needed);
}

// ---- NumPy. ----

constexpr std::string_view npy_magic = "\x93NUMPY";

constexpr auto npy_types = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"u1", DType::u8},
    {"i2", DType::i16},
    {"u2", DType::u16},
    {"i4", DType::i32},
    {"u4", DType::u32},
    {"i8", DType::i64},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"V2", DType::bf16},
});

/// The rest of the header, a Python dictionary, from the start of a key's value.
std::string_view npy_value(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = header.find_first_not_of(": ", colon);
  if (start == std::string_view::npos) fail("its .npy header has no '{}'", key);
  return header.substr(start);
}

Dims npy_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail("its .npy shape is damaged");
  Dims shape;
  for (size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto [next, problem] = std::from_chars(&text[at], &text[end], shape.emplace_back());
    if (problem != std::errc()) fail("its .npy shape is damaged");
    at = next - text.data();
  }
  return shape;
}

DType npy_dtype(std::string_view description, std::optional<DType> expected) {
  const std::string_view code = description.substr(std::min<size_t>(1, description.size()));
  for (const auto& [name, dtype] : npy_types) {
    if (name == code) return dtype;
  }
  if ((code == "V1" || code == "f1") && expected && is_storage_only(*expected)) return *expected;
  fail("NumPy's dtype '{}' is not supported", description);
}

Tensor read_npy(const FileBytes& file, std::optional<DType> expected) {
  const std::string_view text = file.text();
  if (text.size() < 12) fail("truncated: the .npy header is incomplete");
  const size_t length_bytes = text[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &text[8], length_bytes);
  const size_t start = 8 + length_bytes + length;
  if (start > text.size()) fail("truncated: the .npy header is incomplete");
  const std::string_view header = text.substr(8 + length_bytes, length);

  const std::string_view quoted = npy_value(header, "descr");
  if (quoted.starts_with('[')) fail("structured NumPy arrays are not supported");
  const std::string_view description = quoted.substr(1, quoted.find(quoted[0], 1) - 1);
  const DType dtype = npy_dtype(description, expected);
  const Dims shape = npy_shape(npy_value(header, "shape"));
  check_size(text.size() - start, checked_count(shape) * bytes(dtype), "bytes");

  Tensor tensor = Tensor::borrow(dtype, shape, text.data() + start, file.owner);
  if (description.starts_with('>')) {
    TensorBuffer swapped(dtype, shape);
    for (int64_t at = 0; at < tensor.byte_size(); at += bytes(dtype)) {
      std::reverse_copy(tensor.data + at, tensor.data + at + bytes(dtype), swapped.data() + at);
    }
    tensor = swapped.tensor();
  }
  if (npy_value(header, "fortran_order").starts_with("True")) {
    tensor.strides = row_major_strides(Dims(shape.rbegin(), shape.rend()));
    std::ranges::reverse(tensor.strides);
  }
  return tensor;
}

// ---- TensorProto. ----

enum Field : uint32_t {
  dims = 1,
  data_type = 2,
  held_tensor = 3,  // in a SequenceProto or an OptionalProto
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  data_location = 14,
};

using Wire = protozero::pbf_wire_type;

struct Proto {
  Dims shape;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<int64_t> words;  // the bits of each element, from whichever list holds them
  std::vector<std::string_view> held;
};

/// Reads one element of a repeated field, or a packed run of them.
void read_repeated(protozero::pbf_reader& message, Wire element, std::vector<int64_t>& out) {
  const auto add = [&](const auto& range) { out.insert(out.end(), range.begin(), range.end()); };
  if (message.wire_type() == Wire::length_delimited) {
    if (element == Wire::varint) add(message.get_packed_int64());
    if (element == Wire::fixed32) add(message.get_packed_sfixed32());
    if (element == Wire::fixed64) add(message.get_packed_sfixed64());
    return;
  }
  if (message.wire_type() != element) throw protozero::unknown_pbf_wire_type_exception();
  if (element == Wire::varint) out.push_back(message.get_int64());
  if (element == Wire::fixed32) out.push_back(message.get_sfixed32());
  if (element == Wire::fixed64) out.push_back(message.get_sfixed64());
}

Proto parse_proto(std::string_view bytes) {
  Proto proto;
  for (protozero::pbf_reader message(bytes.data(), bytes.size()); message.next();) {
    const uint32_t field = message.tag();
    if (field == dims) {
      read_repeated(message, Wire::varint, proto.shape);
    } else if (field == float_data || field == double_data) {
      read_repeated(message, field == float_data ? Wire::fixed32 : Wire::fixed64, proto.words);
    } else if (field == int32_data || field == int64_data || field == uint64_data) {
      read_repeated(message, Wire::varint, proto.words);
    } else if (field == data_type && message.wire_type() == Wire::varint) {
      proto.type = message.get_int64();
    } else if (field == raw_data && message.wire_type() == Wire::length_delimited) {
      const protozero::data_view view = message.get_view();
      proto.raw = {view.data(), view.size()};
    } else if (field == held_tensor && message.wire_type() == Wire::length_delimited) {
      const protozero::data_view view = message.get_view();
      proto.held.emplace_back(view.data(), view.size());
    } else if (field == data_location && message.wire_type() == Wire::varint) {
      if (message.get_int64() != 0) fail("its data is in an external file");
    } else {
      message.skip();
    }
  }
  return proto;
}

/// ONNX packs four-bit elements two to a byte, the first in the low half.
Tensor unpack_nibbles(DType dtype, const Dims& shape, std::string_view packed) {
  TensorBuffer buffer(dtype, shape);
  for (int64_t i = 0; i < buffer.tensor().size(); ++i) {
    buffer.data()[i] = static_cast<std::byte>((packed[i / 2] >> (i % 2 * 4)) & 0xf);
  }
  return buffer.tensor();
}

Proto parse_whole(std::string_view bytes) {
  try {
    return parse_proto(bytes);
  } catch (const protozero::exception&) {
    fail("it is neither a .npy file nor a whole TensorProto");
  }
}

Tensor to_tensor(const Proto& proto, const FileBytes& file) {
  if (proto.type == 0) fail("it is neither a .npy file nor a TensorProto");
  const std::optional<DType> dtype = dtype_of_code(proto.type);
  if (!dtype) fail("ONNX's element type {} is not supported", proto.type);
  const bool is_packed = bits(*dtype) == 4;
  const int64_t count = checked_count(proto.shape);
  const int64_t stored = is_packed ? ceil_div(count, 2) : count;

  std::string listed;
  if (proto.raw) {
    check_size(proto.raw->size(), stored * bytes(*dtype), "bytes");
  } else {
    check_size(proto.words.size(), stored, "values");
    for (const int64_t word : proto.words) {
      listed.append(reinterpret_cast<const char*>(&word), bytes(*dtype));
    }
  }
  if (is_packed) return unpack_nibbles(*dtype, proto.shape, proto.raw.value_or(listed));
  return proto.raw ? Tensor::borrow(*dtype, proto.shape, proto.raw->data(), file.owner)
                   : Tensor::copy(*dtype, proto.shape, listed.data());
}

std::string encode_proto(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  std::string raw(reinterpret_cast<const char*>(dense.data), dense.byte_size());
  if (bits(dense.dtype) == 4) {
    raw.resize(round_up(dense.size(), 2));
    for (size_t i = 0; i < raw.size(); i += 2) {
      raw[i / 2] = static_cast<char>((raw[i] & 0xf) | (raw[i + 1] & 0xf) << 4);
    }
    raw.resize(raw.size() / 2);
  }
  std::string bytes;
  protozero::pbf_writer message(bytes);
  for (const int64_t extent : dense.shape) message.add_int64(dims, extent);
  message.add_int32(data_type, dtype_code(dense.dtype));
  message.add_bytes(raw_data, raw);
  return bytes;
}

}  // namespace

std::vector<Tensor> read_tensors(const std::string& path, std::optional<DType> expected) {
  const FileBytes file = map_file(path);
  try {
    if (file.bytes.empty()) fail("the file is empty");
    if (file.text().starts_with("version https://git-lfs")) {
      fail("it is a Git LFS pointer; fetch it with `git lfs pull`");
    }
    if (file.text().starts_with("PK\3\4")) fail("it is a .npz archive; save one array as .npy");
    if (file.text().starts_with(npy_magic)) return {read_npy(file, expected)};
    const Proto proto = parse_whole(file.text());
    if (proto.held.empty()) return {to_tensor(proto, file)};
    std::vector<Tensor> tensors;
    for (const std::string_view held : proto.held)
      tensors.push_back(to_tensor(parse_whole(held), file));
    return tensors;
  } catch (const Error& problem) {
    fail("{}: {}", path, problem.what());
  }
}

Tensor read_tensor(const std::string& path, std::optional<DType> expected) {
  const std::vector<Tensor> tensors = read_tensors(path, expected);
  if (tensors.size() > 1) fail("{}: it is a sequence of {} tensors, not one", path, tensors.size());
  return tensors[0];
}

void write_npy(OutputFile& file, const Tensor& tensor) {
  std::string_view code = "V1";
  for (const auto& [name, dtype] : npy_types) {
    if (dtype == tensor.dtype) code = name;
  }
  std::string shape;
  for (const int64_t extent : tensor.shape) shape += fmt::format("{}, ", extent);
  if (!shape.empty()) shape.resize(shape.size() - (tensor.rank() == 1 ? 1 : 2));
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  bytes(tensor.dtype) == 1 || code[0] == 'V' ? '|' : '<', code, shape);
  constexpr int64_t preamble = 10;
  header.resize(round_up(preamble + static_cast<int64_t>(header.size()) + 1, 64) - preamble, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() & 0xff),
                                       static_cast<char>(header.size() >> 8)};
  file.append(std::string(npy_magic) + version_and_length + header);
  const Tensor dense = tensor.dense();
  file.append({dense.data, static_cast<size_t>(dense.byte_size())});
}

void write_tensor(const std::string& path, const Tensor& tensor) {
  OutputFile file(path);
  if (path.ends_with(".pb")) {
    file.append(encode_proto(tensor));
  } else {
    write_npy(file, tensor);
  }
  file.commit();
}

}  // namespace ingot
