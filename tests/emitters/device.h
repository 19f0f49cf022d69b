// Runs emitted kernels on whatever this machine has for a target: its own processor, QEMU, an
// OpenCL platform or a CUDA driver.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "ir/builder.h"
#include "ir/program.h"

namespace ingot::test {

using Bytes = std::vector<std::byte>;

/// Runs kernel `number` with a buffer for each parameter, and one counter if it asks for one.
using Device = std::function<void(int number, std::vector<Bytes>& buffers)>;
inline constexpr int32_t counter_value = 5;

/// Emits the kernels and loads them. Reports a skip and gives nothing if the target cannot run.
Device load(const std::vector<Kernel>& kernels, const Target& target);

/// Throws if NVIDIA's assembler is at hand and refuses the module.
void assemble(const std::string& ptx, const Target& target);

Device load_on_cpu(const std::vector<Kernel>& kernels, const Code& code, const Target& target);
Device load_on_opencl(const std::vector<Kernel>& kernels, const Code& code);
Device load_on_cuda(const std::vector<Kernel>& kernels, const Code& code);

/// A kernel that runs `body` once for each of `count` tiles or threads.
Kernel for_each(const Target& target, int64_t count,
                const std::function<void(Builder&, const Index&)>& body);

/// A folder that is removed with all that is in it.
struct Folder {
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  void write(const std::string& name, std::string_view contents) const;
  std::string read(const std::string& name) const;
  /// Whether a shell command, run in the folder, succeeds.
  bool run(const std::string& command) const;
  bool has_program(const std::string& name) const { return run("command -v " + name + " >found"); }

  std::string path;
};

template <class Element>
Bytes to_bytes(const std::vector<Element>& elements) {
  const auto view = std::as_bytes(std::span(elements));
  return {view.begin(), view.end()};
}

template <class Element>
std::vector<Element> from_bytes(const Bytes& bytes) {
  std::vector<Element> elements(bytes.size() / sizeof(Element));
  std::memcpy(elements.data(), bytes.data(), bytes.size());
  return elements;
}

}  // namespace ingot::test
