// The parts of ONNX's protocol buffers that Ingot reads. Tensors stay encoded, as views of the
// file, until an operator asks for them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aot/import/source/source.h"
#include "aot/io/tensor_proto.h"

namespace ingot::onnx {

struct GraphProto;

struct EncodedTensor {
  std::string_view bytes;
  bool is_sparse = false;
};

/// A single number or string is held as a list of one.
struct AttributeProto {
  std::string name;
  std::string reference;  // the attribute of the enclosing function that this one stands for
  Dims integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  std::optional<EncodedTensor> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string name;
  std::string domain;  // empty for ai.onnx
  std::string op_type;
  std::string overload;
  std::vector<std::string> inputs;  // an empty name leaves an optional one out
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string name;
  bool is_tensor = false;  // an optional tensor counts as one
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredDim>> dims;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::map<std::string, EncodedTensor> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

using Opsets = std::map<std::string, int64_t>;  // by domain

struct FunctionProto {
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::map<std::string, FunctionProto> functions;  // by `qualified_name`
  std::map<std::string, std::string> metadata;
};

/// Such as "Conv" or "com.microsoft.Attention".
std::string qualified_name(const NodeProto& node);
/// The node's own name, or else its operator and first output.
std::string display_name(const NodeProto& node);

/// Throws `Error` for a file that is truncated or damaged.
ModelProto parse_model(std::string_view bytes);

/// Refuses, by name, the element types that Ingot lacks.
DType to_dtype(int64_t element_type);

/// Decodes a model's tensors, and maps the files of external data that they name.
class TensorReader {
 public:
  explicit TensorReader(MappedFile model) : files_{std::move(model)} {}

  Tensor read(const EncodedTensor& encoded);
  /// The same as a node. Many 4-bit integers stay packed in the file, and are unpacked by nodes.
  NodeId add(Graph& graph, const EncodedTensor& encoded);
  /// All that were mapped, the model first.
  const std::vector<MappedFile>& files() const { return files_; }

 private:
  Tensor read_dense(TensorProto tensor);
  Tensor read_sparse(std::string_view bytes);
  const MappedFile& external_file(const std::string& location);

  std::vector<MappedFile> files_;
  std::map<std::string, size_t> positions_;  // in `files_`, by location
};

}  // namespace ingot::onnx
