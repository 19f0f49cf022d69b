// What a bundle says of itself, read once into Python objects that calls can use as they are.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>
#include <vector>

#include "ingot.h"

namespace ingot::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8 are escaped as in `os.fsdecode`, so distinct names stay distinct.
nb::str decoded(std::string_view text);

/// An input, an output or a state.
struct Port {
  ingot_tensor_info info;  // points into the bundle
  ingot_role role;
  nb::str name;
  nb::object dtype;  // NumPy's
  nb::dlpack::dtype dlpack_dtype;

  /// Where the data decides an output's size: along which axes, and which output holds the extents.
  std::vector<uint32_t> counted_axes;
  size_t count_port = 0;
  bool is_count = false;

  /// Such as "input 'image'".
  std::string label() const;
};

struct Entry {
  nb::str name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

std::vector<Port> read_ports(const ingot_bundle& bundle, uint32_t entry, ingot_role role);
std::vector<Entry> read_entries(const ingot_bundle& bundle);
/// The values that each dimension may take, as a `range`.
nb::dict read_dimensions(const ingot_bundle& bundle);
nb::dict read_metadata(const ingot_bundle& bundle);

}  // namespace ingot::python
