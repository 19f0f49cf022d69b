// Tensors in NumPy's .npy files and ONNX's TensorProto .pb files. Every read is bounds-checked.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aot/io/files.h"
#include "ir/tensor.h"

namespace ingot {

/// Tells the two formats apart by content, and throws `Error` with the path and the cause.
///
/// NumPy saves the types that it lacks as raw bytes: two of those are bf16, and one is `expected`,
/// if that is a float8 or four-bit type.
Tensor read_tensor(const std::string& path, std::optional<DType> expected = std::nullopt);
/// The same for a file's contents. Its errors name no path.
Tensor parse_tensor_file(const FileBytes& file, std::optional<DType> expected = std::nullopt);
/// The same, but the file may also hold a sequence of tensors.
std::vector<Tensor> parse_tensor_sequence(const FileBytes& file);

bool is_npy(const FileBytes& file);

/// Leaves the commit to the caller, who may have several files to finish first.
void write_npy(OutputFile& file, const Tensor& tensor);

}  // namespace ingot
