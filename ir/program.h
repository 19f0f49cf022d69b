// A compiled model: everything that goes into a bundle, with the weights not yet copied.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/plan.h"
#include "ir/target.h"

namespace ingot {

/// A tensor of the caller's: row-major and dense at its current extents.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
};

struct Signature {
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<int> unused_symbols;  // those that only other entry points need
};

/// A state lies row-major at the same offset in every variant.
struct StateInfo {
  TensorInfo tensor;
  int64_t offset = 0;
  std::optional<Tensor> initial;  // zero if absent
};

/// Weights as a kernel wants them: a view of the model's own tensor, copied only when written out.
struct PackedConstant {
  Tensor source;
  Dims shape;
  Access access;
  DType dtype = DType::f32;

  /// Arithmetic on the dense view that makes `size` elements of the same dtype out of it.
  struct Transform {
    int64_t size;
    std::function<Tensor(const Tensor&)> apply;
  };
  std::optional<Transform> transform;

  int64_t byte_size() const {
    return (transform ? transform->size : element_count(shape)) * bytes(dtype);
  }
  Tensor pack() const {
    const Tensor dense = convert(view(source, shape, access), dtype).dense();
    return transform ? transform->apply(dense) : dense;
  }
};

/// A flat CPU image, one PTX module, or one OpenCL C program.
struct Code {
  std::string bytes;
  int alignment = 1;              // of a CPU image
  std::vector<uint32_t> entries;  // of each CPU kernel within the image; others go by name
  std::vector<uint32_t> stacks;   // the bytes of stack that each CPU kernel takes, with its calls
};

/// Pixels of four channels, which a GPU reads through its texture path.
struct Image {
  int64_t width = 0;
  int64_t height = 0;
  DType dtype = DType::f32;     // or f16
  std::optional<int> constant;  // what it holds, row after row; otherwise it is working memory

  int64_t byte_size() const { return width * height * 4 * bytes(dtype); }
};

struct Variant {
  Target target;
  std::vector<Kernel> kernels;
  Code code;
  std::vector<PackedConstant> constants;
  std::vector<Plan> plans;  // one for each signature
  std::vector<Image> images;
};

struct Program {
  std::vector<Signature> signatures;
  std::vector<Symbol> symbols;
  std::vector<StateInfo> states;
  int64_t state_bytes = 0;
  std::vector<Variant> variants;
  /// What the loader says when a check fails, with the name of the model's node.
  std::vector<std::string> failures;

  std::map<std::string, std::string> metadata;    // the model's own
  std::map<std::string, std::string> provenance;  // compiler version, options, model hash
};

/// Throws `Bug` unless every launch fits its kernel, and every region its space.
void verify(const Plan& plan, const Variant& variant);
std::string to_string(const Plan& plan, const Variant& variant);

}  // namespace ingot
