#include "python/binding/interface.h"

#include <algorithm>

#include "ingot_format.h"
#include "python/binding/error.h"

namespace ingot::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct ElementType {
  ingot_dtype dtype;
  const char* module;
  const char* name;
  Code code;
  uint8_t bits;
};

/// Four-bit integers take a byte each, with their sign extended, which ml_dtypes' do not have.
constexpr ElementType element_types[] = {
    {INGOT_BOOL, "numpy", "bool_", Code::Bool, 8},
    {INGOT_I4, "numpy", "int8", Code::Int, 8},
    {INGOT_I8, "numpy", "int8", Code::Int, 8},
    {INGOT_I16, "numpy", "int16", Code::Int, 16},
    {INGOT_I32, "numpy", "int32", Code::Int, 32},
    {INGOT_I64, "numpy", "int64", Code::Int, 64},
    {INGOT_U4, "numpy", "uint8", Code::UInt, 8},
    {INGOT_U8, "numpy", "uint8", Code::UInt, 8},
    {INGOT_U16, "numpy", "uint16", Code::UInt, 16},
    {INGOT_U32, "numpy", "uint32", Code::UInt, 32},
    {INGOT_U64, "numpy", "uint64", Code::UInt, 64},
    {INGOT_F16, "numpy", "float16", Code::Float, 16},
    {INGOT_F32, "numpy", "float32", Code::Float, 32},
    {INGOT_F64, "numpy", "float64", Code::Float, 64},
    {INGOT_BF16, "ml_dtypes", "bfloat16", Code::Bfloat, 16},
    {INGOT_F8E4M3FN, "ml_dtypes", "float8_e4m3fn", Code::Float8_E4M3FN, 8},
    {INGOT_F8E4M3FNUZ, "ml_dtypes", "float8_e4m3fnuz", Code::Float8_E4M3FNUZ, 8},
    {INGOT_F8E5M2, "ml_dtypes", "float8_e5m2", Code::Float8_E5M2, 8},
    {INGOT_F8E5M2FNUZ, "ml_dtypes", "float8_e5m2fnuz", Code::Float8_E5M2FNUZ, 8},
    {INGOT_F8E8M0, "ml_dtypes", "float8_e8m0fnu", Code::Float8_E8M0FNU, 8},
    // DLPack's are packed in pairs, so this takes NumPy arrays only.
    {INGOT_F4E2M1, "ml_dtypes", "float4_e2m1fn", Code::Float4_E2M1FN, 8},
};

void link_counts(const ingot_bundle& bundle, uint32_t entry, std::vector<Port>& outputs) {
  for (Port& output : outputs) {
    const std::string name = output.info.name;
    const std::string key = fmt::format("ingot.counted_axes.{}.{}", entry, name);
    const uint32_t count =
        ingot_find_tensor(&bundle, entry, INGOT_OUTPUT, (name + ".count").c_str());
    ingot_metadata_info axes;
    if (count == INGOT_NOT_FOUND ||
        ingot_describe_metadata(&bundle, ingot_find_metadata(&bundle, key.c_str()), &axes))
      continue;
    for (const char letter : std::string_view(axes.value))
      output.counted_axes.push_back(letter - 'a');
    const ingot_tensor_info& extents = outputs[count].info;
    if (extents.dtype != INGOT_I64 || extents.variable != 0 || output.counted_axes.empty() ||
        extents.bytes != output.counted_axes.size() * sizeof(int64_t) ||
        std::ranges::max(output.counted_axes) >= output.info.rank)
      fail("damaged bundle: the metadata '{}' does not fit {}", key, output.label());
    output.count_port = count;
    outputs[count].is_count = true;
  }
}

}  // namespace

nb::str decoded(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

std::string Port::label() const {
  constexpr const char* roles[] = {"input", "output", "state"};
  return fmt::format("{} '{}'", roles[role], info.name);
}

std::vector<Port> read_ports(const ingot_bundle& bundle, uint32_t entry, ingot_role role) {
  std::vector<Port> ports;
  ingot_tensor_info info;
  while (ingot_describe_tensor(&bundle, entry, role, ports.size(), &info) == INGOT_OK) {
    const ElementType* type = std::ranges::find(element_types, info.dtype, &ElementType::dtype);
    if (type == std::end(element_types))
      fail("'{}' has an element type that this package does not know", info.name);
    const nb::object scalar = nb::module_::import_(type->module).attr(type->name);
    ports.push_back({info,
                     role,
                     decoded(info.name),
                     nb::module_::import_("numpy").attr("dtype")(scalar),
                     {static_cast<uint8_t>(type->code), type->bits, 1}});
  }
  return ports;
}

std::vector<Entry> read_entries(const ingot_bundle& bundle) {
  std::vector<Entry> entries;
  ingot_entry_info info;
  for (uint32_t i = 0; ingot_describe_entry(&bundle, i, &info) == INGOT_OK; ++i) {
    entries.push_back({decoded(info.name), read_ports(bundle, i, INGOT_INPUT),
                       read_ports(bundle, i, INGOT_OUTPUT)});
    link_counts(bundle, i, entries.back().outputs);
  }
  return entries;
}

nb::dict read_dimensions(const ingot_bundle& bundle) {
  nb::dict dimensions;
  ingot_dimension_info info;
  for (uint32_t i = 0; ingot_describe_dimension(&bundle, i, &info) == INGOT_OK; ++i) {
    if (info.name == std::string_view(INGOT_DEVICE_DIMENSION)) continue;
    dimensions[decoded(info.name)] = nb::builtins()["range"](info.min, int64_t{info.max} + 1);
  }
  return dimensions;
}

nb::dict read_metadata(const ingot_bundle& bundle) {
  nb::dict metadata;
  ingot_metadata_info info;
  for (uint32_t i = 0; ingot_describe_metadata(&bundle, i, &info) == INGOT_OK; ++i)
    metadata[decoded(info.name)] = decoded(info.value);
  return metadata;
}

}  // namespace ingot::python
