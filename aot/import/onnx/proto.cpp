// The field numbers are those of onnx.proto.
#include "aot/import/onnx/proto.h"

#include <cstring>

#include "aot/import/onnx/importer.h"
#include "aot/import/source/model_limits.h"
#include "aot/io/wire.h"

namespace ingot::onnx {
namespace {

GraphProto parse_graph(std::string_view bytes, int depth);

std::string normal_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// The last occurrence of a string or message field.
std::optional<std::string_view> find_field(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for_each_field(message, [&](Field& field) {
    if (field.number() == number) found = field.bytes();
  });
  return found;
}

void append_floats(std::string_view bytes, std::vector<double>& values) {
  for (; bytes.size() >= sizeof(float); bytes.remove_prefix(sizeof(float))) {
    float value = 0;
    std::memcpy(&value, bytes.data(), sizeof value);
    values.push_back(value);
  }
}

AttributeProto parse_attribute(std::string_view bytes, int depth) {
  enum Type : uint8_t { real = 1, integer = 2, string = 3 };
  AttributeProto attribute;
  int64_t type = 0;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: attribute.name = field.text(); break;
      case 2:
      case 7: append_floats(field.fixed_width_bytes(), attribute.reals); break;
      case 3:
      case 8: field.append_integers(attribute.integers); break;
      case 4:
      case 9: attribute.strings.push_back(field.text()); break;
      case 5: attribute.tensor = {field.bytes()}; break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
        break;
      case 20: type = field.integer(); break;
      case 21: attribute.reference = field.text(); break;
      case 22: attribute.tensor = {field.bytes(), true}; break;
    }
  });
  // Writers that follow proto3 leave out a value that is zero.
  if (type == real) attribute.reals.resize(1);
  if (type == integer) attribute.integers.resize(1);
  if (type == string) attribute.strings.resize(1);
  return attribute;
}

NodeProto parse_node(std::string_view bytes, int depth) {
  NodeProto node;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.text()); break;
      case 2: node.outputs.push_back(field.text()); break;
      case 3: node.name = field.text(); break;
      case 4: node.op_type = field.text(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = normal_domain(field.text()); break;
      case 8: node.overload = field.text(); break;
    }
  });
  return node;
}

std::vector<DeclaredDim> parse_shape(std::string_view bytes) {
  std::vector<DeclaredDim> dims;
  for_each_field(bytes, [&](Field& dimension) {
    if (dimension.number() != 1) return;
    DeclaredDim& dim = dims.emplace_back();
    for_each_field(dimension.bytes(), [&](Field& field) {
      if (field.number() == 1) dim.size = field.integer();
      if (field.number() == 2) dim.name = field.text();
    });
    // Some exporters write an unknown size as -1 or "?".
    if (dim.size && *dim.size < 0) dim.size.reset();
    if (dim.name == "?") dim.name.clear();
  });
  return dims;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  ValueInfoProto info{std::string(find_field(bytes, 1).value_or(""))};
  std::string_view type = find_field(bytes, 2).value_or("");
  if (const auto optional_type = find_field(type, 9))
    type = find_field(*optional_type, 1).value_or("");
  const std::optional<std::string_view> tensor_type = find_field(type, 1);
  info.is_tensor = tensor_type.has_value();
  for_each_field(tensor_type.value_or(""), [&](Field& field) {
    if (field.number() == 1) info.element_type = field.integer();
    if (field.number() == 2) info.dims = parse_shape(field.bytes());
  });
  return info;
}

void add_initializer(GraphProto& graph, EncodedTensor tensor) {
  const std::string_view values =
      tensor.is_sparse ? find_field(tensor.bytes, 1).value_or("") : tensor.bytes;
  graph.initializers[std::string(find_field(values, 8).value_or(""))] = tensor;
}

GraphProto parse_graph(std::string_view bytes, int depth) {
  if (depth > limits::nesting) fail("subgraphs nest deeper than the limit of {}", limits::nesting);
  GraphProto graph;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 5: add_initializer(graph, {field.bytes()}); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: add_initializer(graph, {field.bytes(), true}); break;
    }
    if (std::ssize(graph.nodes) > limits::nodes)
      fail("the model has more than the limit of {} nodes", limits::nodes);
  });
  return graph;
}

void add_opset(Opsets& opsets, std::string_view bytes) {
  int64_t& version = opsets[normal_domain(std::string(find_field(bytes, 1).value_or("")))];
  for_each_field(bytes, [&](Field& field) {
    if (field.number() == 2) version = std::max(version, field.integer());
  });
}

void add_function(ModelProto& model, std::string_view bytes) {
  FunctionProto function;
  NodeProto call;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: call.op_type = field.text(); break;
      case 4: function.body.inputs.push_back({field.text()}); break;
      case 5: function.body.outputs.push_back({field.text()}); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), 1)); break;
      case 9: add_opset(function.opsets, field.bytes()); break;
      case 10: call.domain = normal_domain(field.text()); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), 1)); break;
      case 13: call.overload = field.text(); break;
    }
  });
  model.functions[qualified_name(call)] = std::move(function);
}

}  // namespace

std::string qualified_name(const NodeProto& node) {
  return (node.domain.empty() ? "" : node.domain + ".") + node.op_type +
         (node.overload.empty() ? "" : ":" + node.overload);
}

std::string display_name(const NodeProto& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return node.op_type + "_" + output;
  }
  return node.op_type;
}

bool looks_like_model(std::string_view bytes) {
  // Writers put fields in order, and the first is the IR version: a small number.
  constexpr char version_tag = 0x08;
  constexpr char versions_foreseen = 64;
  return bytes.size() >= 2 && bytes[0] == version_tag && bytes[1] > 0 &&
         bytes[1] < versions_foreseen;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  int64_t ir_version = 0;
  bool has_graph = false;
  for_each_field(bytes, [&](Field& field) {
    switch (field.number()) {
      case 1: ir_version = field.integer(); break;
      case 2: model.metadata["producer"] = field.text(); break;
      case 3: model.metadata["producer_version"] = field.text(); break;
      case 7:
        model.graph = parse_graph(field.bytes(), 0);
        has_graph = true;
        break;
      case 8: add_opset(model.opsets, field.bytes()); break;
      case 14: model.metadata.insert(parse_entry(field.bytes())); break;
      case 25: add_function(model, field.bytes()); break;
    }
  });
  if (!has_graph) fail("the file is truncated, or is not a model: it holds no ONNX graph");
  constexpr int64_t first_with_opsets = 3;
  if (ir_version < first_with_opsets) model.opsets.try_emplace("", 1);
  if (model.opsets.empty()) fail("the file is truncated: the ONNX model names no operator set");
  std::erase_if(model.metadata, [](const auto& entry) { return entry.second.empty(); });
  return model;
}

}  // namespace ingot::onnx
