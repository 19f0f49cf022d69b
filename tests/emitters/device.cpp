#include "tests/emitters/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "emitters/emit.h"
#include "emitters/host.h"
#include "ir/error.h"
#include "tests/emitters/qemu.h"
#include "tests/skip.h"

namespace ingot::test {
namespace {

Device load_natively(const std::vector<Kernel>& kernels, const Code& code) {
  const size_t size = code.bytes.size();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  expect(memory != MAP_FAILED, "there is memory for code");
  const std::shared_ptr<char> image(static_cast<char*>(memory),
                                    [=](char* it) { munmap(it, size); });
  std::ranges::copy(code.bytes, image.get());
  expect(mprotect(memory, size, PROT_READ | PROT_EXEC) == 0, "code may be executed");
  return [=](int number, std::vector<Bytes>& buffers) {
    std::vector<void*> arguments;
    for (Bytes& buffer : buffers) arguments.push_back(buffer.data());
    using Entry = void (*)(void* const*, const int32_t*, uint32_t, uint32_t, void*);
    reinterpret_cast<Entry>(image.get() + code.entries.at(number))(
        arguments.data(), &counter_value, 0, kernels[number].tiles, nullptr);
  };
}

Device load_in_qemu(const std::vector<Kernel>& kernels, const Code& code, const Target& target) {
  const Guest guest = build_guest(target, {"tests/emitters/guest_kernel.c"});
  if (!guest) return {};
  return [=](int number, std::vector<Bytes>& buffers) {
    buffers.insert(buffers.begin(), to_bytes(std::vector(code.bytes.begin(), code.bytes.end())));
    guest({code.entries.at(number), static_cast<uint32_t>(kernels[number].tiles), counter_value},
          buffers);
    buffers.erase(buffers.begin());
  };
}

}  // namespace

void assemble(const std::string& ptx, const Target& target) {
  const Folder folder;
  if (!folder.has_program("ptxas")) {
    skip("assembling PTX, for want of ptxas");
    return;
  }
  folder.write("module.ptx", ptx);
  expect(folder.run(fmt::format("ptxas -O0 -arch {} module.ptx", target.gpu.architecture())),
         "ptxas accepts the module");
}

Device load_on_cpu(const std::vector<Kernel>& kernels, const Code& code, const Target& target) {
  return host_runs(target) ? load_natively(kernels, code) : load_in_qemu(kernels, code, target);
}

Device load(const std::vector<Kernel>& kernels, const Target& target) {
  std::vector<Kernel> named = kernels;
  for (size_t i = 0; i < named.size(); ++i) named[i].name = fmt::format("k{}", i);
  const Code code = emit(named, target);
  if (target.backend == Backend::cuda) assemble(code.bytes, target);
  Device device = target.backend == Backend::cpu    ? load_on_cpu(named, code, target)
                  : target.backend == Backend::cuda ? load_on_cuda(named, code)
                                                    : load_on_opencl(named, code);
  if (!device) skip(fmt::format("running {} code, for want of a device", target.name));
  return device;
}

Kernel for_each(const Target& target, int64_t count,
                const std::function<void(Builder&, const Index&)>& body) {
  using Kind = instruction::Builtin::Kind;
  Builder b(target.is_gpu() || target.cpu.pointer_bits == 32 ? DType::i32 : DType::i64);
  b.kernel().name = "example";
  if (target.is_gpu()) {
    b.kernel().grid[0] = count;
    body(b, b.bind(b.builtin(Kind::block), 0, count - 1));
  } else {
    b.kernel().tiles = count;
    b.loop(b.bind(b.builtin(Kind::tile_begin), 0, count),
           b.bind(b.builtin(Kind::tile_end), 0, count), [&](const Index& tile) { body(b, tile); });
  }
  Kernel kernel = b.finish();
  verify(kernel);
  return kernel;
}

Folder::Folder() : path(std::filesystem::temp_directory_path() / "ingot-test-XXXXXX") {
  expect(mkdtemp(path.data()) != nullptr, "a temporary folder can be made");
}

Folder::~Folder() { std::filesystem::remove_all(path); }

void Folder::write(const std::string& name, std::string_view contents) const {
  std::ofstream(path + "/" + name, std::ios::binary) << contents;
}

std::string Folder::read(const std::string& name) const {
  std::ostringstream contents;
  contents << std::ifstream(path + "/" + name, std::ios::binary).rdbuf();
  return contents.str();
}

bool Folder::run(const std::string& command) const {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are the tests' own
  return std::system(fmt::format("cd '{}' && {}", path, command).c_str()) == 0;
}

}  // namespace ingot::test
