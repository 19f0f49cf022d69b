#include "tests/emitters/qemu.h"

#include <algorithm>

#include "ir/error.h"
#include "tests/emitters/guest.h"

namespace ingot::test {
namespace {

/// Has few features beyond its target's, so that a stray instruction faults.
struct Emulator {
  std::string_view target;
  std::string_view compiler_flags;
  std::string_view program;
  std::string_view model;
  uint32_t memory = 0;  // of a bare board
  uint32_t boot_address = 0;
};

constexpr std::string_view board = "qemu-system-arm";
constexpr auto emulators = std::to_array<Emulator>({
    {"cpu:aarch64", "", "qemu-aarch64", "cortex-a53"},
    {"cpu:cortex-a55", "-mcpu=cortex-a55", "qemu-aarch64", "cortex-a76"},
    {"cpu:cortex-a76", "-mcpu=cortex-a76", "qemu-aarch64", "cortex-a76"},
    {"cpu:cortex-a720", "-march=armv8.6-a+fp16", "qemu-aarch64", "max,sve=off"},
    {"cpu:riscv64", "-march=rv64gc", "qemu-riscv64", "rv64"},
    {"cpu:rv32imc", "-march=rv32imc", "qemu-riscv32", "lowrisc-ibex"},
    {"cpu:armv7-a", "-mcpu=cortex-a7 -mfloat-abi=hard", "qemu-arm", "cortex-a7"},
    {"cpu:cortex-m0plus", "", board, "mps2-an385", 0x21000000},
    {"cpu:cortex-m3", "", board, "mps2-an385", 0x21000000},
    {"cpu:cortex-m4", "-mcpu=cortex-m4 -mfloat-abi=hard", board, "mps2-an386", 0x21000000},
    {"cpu:cortex-m7", "-mcpu=cortex-m7 -mfloat-abi=softfp", board, "mps2-an500", 0x60000000},
    {"cpu:cortex-m33", "-mcpu=cortex-m33 -mfloat-abi=hard", board, "mps2-an505", 0x80000000,
     0x10000000},
    {"cpu:cortex-m55", "-mcpu=cortex-m55 -mfloat-abi=hard", board, "mps3-an547", 0x60000000},
    {"cpu:cortex-m85", "-mcpu=cortex-m85 -mfloat-abi=hard", board, "mps3-an547", 0x60000000},
});

/// Gives the command that runs the program.
std::string build(const Folder& folder, const Emulator& emulator, const Target& target,
                  const std::vector<std::string>& sources) {
  std::string compile = fmt::format(
      "clang-22 --target={0} {1} -O1 -ffreestanding -c -I'{2}' -I'{2}/loader/include' "
      "'{2}/tests/emitters/guest.c'",
      target.cpu.triple, emulator.compiler_flags, INGOT_SOURCE_ROOT);
  for (const std::string& source : sources)
    compile += fmt::format(" '{}/{}'", INGOT_SOURCE_ROOT, source);
  if (emulator.program != board) {
    expect(folder.run(compile + " && ld.lld-22 -N *.o -o guest"), "the guest builds");
    return fmt::format("{} -cpu {} guest <in >out", emulator.program, emulator.model);
  }
  folder.write("board.ld",
               fmt::format("SECTIONS {{ .text {} : {{ *(.vectors) *(.text* .rodata*) }} "
                           "/DISCARD/ : {{ *(.ARM.exidx*) }} }}",
                           emulator.boot_address));
  expect(folder.run(fmt::format("{} -DBOARD_MEMORY={}u && ld.lld-22 -T board.ld *.o -o guest",
                                compile, emulator.memory)),
         "the guest builds");
  return fmt::format("{} -M {} -display none -semihosting -kernel guest", board, emulator.model);
}

}  // namespace

Guest build_guest(const Target& target, const std::vector<std::string>& sources) {
  const auto* emulator = std::ranges::find(emulators, target.name, &Emulator::target);
  const auto folder = std::make_shared<Folder>();
  if (emulator == emulators.end() || !folder->has_program(std::string(emulator->program)) ||
      !folder->has_program("clang-22") || !folder->has_program("ld.lld-22")) {
    return {};
  }
  const std::string command = build(*folder, *emulator, target, sources);
  return [=](const std::array<uint32_t, 3>& numbers, std::vector<Bytes>& parts) {
    guest_header header{{numbers[0], numbers[1], numbers[2]}};
    std::string message(sizeof header, 0);
    expect(parts.size() <= guest_max_parts, "the header has room for the parts");
    for (size_t i = 0; i < parts.size(); ++i) {
      message.resize(round_up(std::ssize(message), 4096));
      header.offsets[i] = message.size();
      header.sizes[i] = parts[i].size();
      message.append(reinterpret_cast<const char*>(parts[i].data()), parts[i].size());
    }
    std::memcpy(message.data(), &header, sizeof header);
    folder->write("in", message);
    expect(folder->run(command), "the guest runs");
    const std::string reply = folder->read("out");
    expect(reply.size() == message.size(), "the guest answers in full");
    for (size_t i = 0; i < parts.size(); ++i) {
      std::memcpy(parts[i].data(), &reply[header.offsets[i]], parts[i].size());
    }
  };
}

Guest build_bundle_guest(const Target& target) {
  std::vector<std::string> sources{"tests/emitters/guest_bundle.c"};
  for (const char* name :
       {"bundle", "model", "processor", "run", "shapes", "support", "validate"}) {
    sources.push_back(fmt::format("loader/core/{}.c", name));
  }
  return build_guest(target, sources);
}

}  // namespace ingot::test
