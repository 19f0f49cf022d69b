// A libFuzzer target for the ONNX importer. Most mutations change one field and keep the lengths
// around it right, so that they get past the parser to the operators.
#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "aot/import/onnx/importer.h"
#include "tests/fuzz/harness.h"

namespace ingot::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

/// A field of a protocol buffer, read with no schema: bytes that parse count as a message.
struct Field {
  uint32_t number = 0;
  Wire wire = Wire::length_delimited;
  uint64_t value = 0;
  std::string bytes;
  std::vector<Field> fields;
};

std::vector<Field> parse(std::string_view bytes, int depth) {
  constexpr uint32_t highest_number = 26;
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      if (reader.tag() > highest_number || reader.wire_type() == Wire::fixed64) return {};
      Field& field = fields.emplace_back(reader.tag(), reader.wire_type());
      if (field.wire == Wire::varint) field.value = reader.get_uint64();
      if (field.wire == Wire::fixed32) field.value = reader.get_fixed32();
      if (field.wire != Wire::length_delimited) continue;
      field.bytes = reader.get_bytes();
      if (depth > 0) field.fields = parse(field.bytes, depth - 1);
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string encode(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.wire == Wire::varint) writer.add_uint64(field.number, field.value);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.number, field.value);
    if (field.wire == Wire::length_delimited)
      writer.add_bytes(field.number, field.fields.empty() ? field.bytes : encode(field.fields));
  }
  return bytes;
}

using Place = std::pair<std::vector<Field>*, size_t>;

void collect(std::vector<Field>& fields, std::vector<Place>& places) {
  for (size_t i = 0; i < fields.size(); ++i) {
    places.emplace_back(&fields, i);
    collect(fields[i].fields, places);
  }
}

void change_value(Field& field, std::minstd_rand& random) {
  const int64_t number = awkward_number(random);
  const auto real = static_cast<float>(number);
  const size_t words = field.bytes.size() / sizeof number;
  field.value = field.wire == Wire::fixed32 ? std::bit_cast<uint32_t>(real) : number;
  if (words > 0 && field.bytes.size() % sizeof number == 0) {
    std::memcpy(&field.bytes[random() % words * sizeof number], &number, sizeof number);
  } else if (field.bytes.size() >= sizeof real && field.bytes.size() % sizeof real == 0) {
    std::memcpy(field.bytes.data(), &real, sizeof real);
  }
}

void mutate(std::vector<Field>& model, std::minstd_rand& random) {
  std::vector<Place> places;
  collect(model, places);
  const auto [fields, position] = places[random() % places.size()];
  Field& field = (*fields)[position];
  std::erase_if(places, [&](const Place& place) {
    const Field& other = (*place.first)[place.second];
    return other.number != field.number || other.wire != field.wire;
  });
  const Place like = places[random() % places.size()];
  const Field other = (*like.first)[like.second];
  const auto at = fields->begin() + static_cast<ptrdiff_t>(position);
  switch (random() % (field.wire == Wire::length_delimited ? 5 : 10)) {
    case 0: fields->erase(at); break;
    case 1: fields->insert(at, other); break;
    case 2: field = other; break;
    default: change_value(field, random);
  }
}

}  // namespace
}  // namespace ingot::fuzz

using namespace ingot;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  auto model = fuzz::parse({reinterpret_cast<const char*>(data), size}, 16);
  if (model.empty() || random() % 5 == 0) return LLVMFuzzerMutate(data, size, capacity);
  fuzz::mutate(model, random);
  return fuzz::replace(data, size, capacity, fuzz::encode(model));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::try_import(onnx::import_model, {reinterpret_cast<const char*>(data), size});
  return 0;
}
