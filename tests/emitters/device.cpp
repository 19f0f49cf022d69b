#include "tests/emitters/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "emitters/emit.h"
#include "emitters/host.h"
#include "ir/error.h"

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

/// Has few features beyond its target's, so that a stray instruction faults.
struct Emulator {
  std::string_view target;
  std::string_view program;
  std::string_view model;
  uint32_t memory = 0;  // of a bare board
  uint32_t boot_address = 0;
};

constexpr auto emulators = std::to_array<Emulator>({
    {"cpu:aarch64", "qemu-aarch64", "cortex-a53"},
    {"cpu:cortex-a55", "qemu-aarch64", "cortex-a76"},
    {"cpu:riscv64", "qemu-riscv64", "rv64"},
    {"cpu:armv7-a", "qemu-arm", "cortex-a7"},
    {"cpu:cortex-m0plus", "qemu-system-arm", "mps2-an385", 0x21000000},
    {"cpu:cortex-m3", "qemu-system-arm", "mps2-an385", 0x21000000},
    {"cpu:cortex-m4", "qemu-system-arm", "mps2-an386", 0x21000000},
    {"cpu:cortex-m7", "qemu-system-arm", "mps2-an500", 0x60000000},
    {"cpu:cortex-m33", "qemu-system-arm", "mps2-an505", 0x80000000, 0x10000000},
    {"cpu:cortex-m55", "qemu-system-arm", "mps3-an547", 0x60000000},
});

/// Builds guest.c in the folder, and gives the command that runs it.
std::string build_guest(const Folder& folder, const Emulator& emulator, const Target& target) {
  const bool is_board = emulator.memory != 0;
  folder.write("board.ld", fmt::format("SECTIONS {{ .text {} : {{ *(.vectors) *(.text*) }} }}",
                                       emulator.boot_address));
  expect(folder.run(fmt::format(
             "clang-22 --target={} {} -O1 -ffreestanding -c '{}' && ld.lld-22 {} guest.o -o guest",
             target.cpu.triple, is_board ? fmt::format("-DBOARD_MEMORY={}u", emulator.memory) : "",
             INGOT_GUEST_SOURCE, is_board ? "-T board.ld" : "-N")),
         "the guest program builds");
  if (!is_board) return fmt::format("{} -cpu {} guest <in >out", emulator.program, emulator.model);
  return fmt::format("{} -M {} -display none -semihosting -kernel guest", emulator.program,
                     emulator.model);
}

Device load_in_qemu(const std::vector<Kernel>& kernels, const Code& code, const Target& target) {
  const auto* emulator = std::ranges::find(emulators, target.name, &Emulator::target);
  const auto folder = std::make_shared<Folder>();
  if (emulator == emulators.end() || !folder->has_program(std::string(emulator->program)) ||
      !folder->has_program("clang-22") || !folder->has_program("ld.lld-22")) {
    return {};
  }
  const std::string command = build_guest(*folder, *emulator, target);
  const bool is_thumb = emulator->memory != 0;
  return [=](int number, std::vector<Bytes>& buffers) {
    constexpr size_t header_bytes = 4096;
    std::string message = std::string(header_bytes, 0) + code.bytes;
    std::vector<uint32_t> header{
        static_cast<uint32_t>(header_bytes + code.entries.at(number) + (is_thumb ? 1 : 0)),
        static_cast<uint32_t>(kernels[number].tiles), counter_value};
    const size_t first_buffer = header.size();
    for (const Bytes& buffer : buffers) {
      message.resize(round_up(std::ssize(message), 4096));
      header.push_back(message.size());
      message.append(reinterpret_cast<const char*>(buffer.data()), buffer.size());
    }
    std::memcpy(message.data(), header.data(), header.size() * sizeof(uint32_t));
    folder->write("in", message);
    expect(folder->run(command), "the kernel runs under QEMU");
    const std::string reply = folder->read("out");
    expect(reply.size() == message.size(), "the guest answers in full");
    for (size_t i = 0; i < buffers.size(); ++i) {
      std::memcpy(buffers[i].data(), &reply[header[first_buffer + i]], buffers[i].size());
    }
  };
}

}  // namespace

void assemble(const std::string& ptx, const Target& target) {
  const Folder folder;
  if (!folder.has_program("ptxas")) {
    fmt::print("skipped: assembling PTX, for want of ptxas\n");
    return;
  }
  folder.write("module.ptx", ptx);
  expect(folder.run(fmt::format("ptxas -O0 -arch sm_{} module.ptx", target.gpu.sm)),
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
  if (!device) fmt::print("skipped: running {} code, for want of a device\n", target.name);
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
