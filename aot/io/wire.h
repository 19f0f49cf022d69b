// Reads the fields of a protocol buffer. Unlike protozero alone, it checks each field's wire type
// before reading it, and reports all damage as `Error`.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "ir/access.h"
#include "ir/error.h"

namespace ingot {

class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader) {}

  uint32_t number() const { return reader_.tag(); }
  bool was_read() const { return was_read_; }

  int64_t integer() { return as(Wire::varint).get_int64(); }
  std::string_view bytes() {
    const protozero::data_view view = as(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }

  /// A repeated field, packed or not.
  void append_integers(Dims& values) {
    if (reader_.wire_type() == Wire::varint) return values.push_back(integer());
    for (const int64_t value : as(Wire::length_delimited).get_packed_int64())
      values.push_back(value);
  }
  /// The bytes of a repeated float or double field, packed or not.
  std::string_view fixed_width_bytes() {
    if (reader_.wire_type() == Wire::length_delimited) return bytes();
    const char* start = reader_.data().data();
    as(reader_.wire_type() == Wire::fixed64 ? Wire::fixed64 : Wire::fixed32).skip();
    return {start, reader_.data().data()};
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& as(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    was_read_ = true;
    return reader_;
  }

  protozero::pbf_reader& reader_;
  bool was_read_ = false;
};

/// Calls `visit` with each field, and skips those that it does not read.
template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next()) {
      Field field(reader);
      visit(field);
      if (!field.was_read()) reader.skip();
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is truncated: it ends in the middle of an ONNX model");
  } catch (const protozero::exception&) {
    fail("the file is damaged, or is not a model: it does not parse as ONNX");
  }
}

/// A StringStringEntryProto.
inline std::pair<std::string, std::string> parse_entry(std::string_view bytes) {
  std::pair<std::string, std::string> entry;
  for_each_field(bytes, [&](Field& field) {
    if (field.number() == 1) entry.first = field.text();
    if (field.number() == 2) entry.second = field.text();
  });
  return entry;
}

}  // namespace ingot
