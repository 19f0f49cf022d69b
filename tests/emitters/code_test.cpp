// What the emitted code looks like: its instructions, its validity and its bytes.
#include <doctest/doctest.h>

#include <algorithm>

#include "emitters/emit.h"
#include "emitters/host.h"
#include "emitters/opencl/check.h"
#include "ir/error.h"
#include "passes/schedule/math/apply.h"
#include "tests/emitters/device.h"
#include "tests/skip.h"

namespace ingot::test {
namespace {

namespace in = instruction;

/// A register tile of a matrix product and a ReLU, as a CPU generator writes it: `rows` × 2 vectors
/// of C from row-major A and B, `depth` deep.
Kernel matrix_tile(const Target& target, int rows, int depth) {
  const int lanes = target.cpu.vector_bytes / 4;
  const int width = target.cpu.vector_bytes;
  return for_each(target, 4, [&](Builder& b, const Index& tile) {
    const Values matrices{b.parameter(), b.parameter(), b.parameter()};
    const Value zero = b.literal({DType::f32}, lanes);
    const Values sums = b.loop(0, depth, Values(2L * rows, zero), [&](const Index& k, Values next) {
      Values columns;
      for (int n = 0; n < 2; ++n) {
        columns.push_back(b.load(b.type(zero), b.advance(matrices[1], ((k * 2) + n) * width)));
      }
      for (int m = 0; m < rows; ++m) {
        const Value a = b.load({}, b.advance(matrices[0], ((((tile * rows) + m) * depth) + k) * 4));
        for (int n = 0; n < 2; ++n) {
          next[(2 * m) + n] = b.compute(Op::fma, {a, columns[n], next[(2 * m) + n]});
        }
      }
      return next;
    });
    for (int i = 0; i < 2 * rows; ++i) {
      b.store(b.advance(matrices[2], ((tile * 2 * rows) + i) * width),
              apply(b, target, Op::max, {sums[i], zero}));
    }
  });
}

int occurrences(std::string_view text, std::string_view word) {
  int count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

std::optional<std::string> disassemble(const Kernel& kernel, const Target& target) {
  const Folder folder;
  if (!folder.has_program("llvm-mc-22")) {
    skip("reading machine code, for want of llvm-mc-22");
    return std::nullopt;
  }
  std::string numbers;
  for (const unsigned char byte : emit({&kernel, 1}, target).bytes)
    numbers += fmt::format("{} ", byte);
  folder.write("code", numbers);
  REQUIRE(folder.run(
      fmt::format("llvm-mc-22 --disassemble --triple={} code >text", target.cpu.triple)));
  return folder.read("text");
}

/// From the first to the last occurrence of an instruction.
std::string span_of(const std::string& text, std::string_view word) {
  return text.substr(text.find(word), text.rfind(word) - text.find(word));
}

TEST_CASE("an x86 tile is fused multiply-adds and broadcasts, and ReLU is one instruction") {
  for (const auto& [name, rows] : {std::pair{"cpu:x86-64-v3", 6}, {"cpu:x86-64-v4", 14}}) {
    const Target target = find_target(name);
    const auto text = disassemble(matrix_tile(target, rows, 100), target);
    if (!text) return;
    CAPTURE(*text);
    CHECK(occurrences(*text, "vfmadd") == 2 * rows);
    CHECK(occurrences(*text, "vbroadcastss") == rows);
    CHECK(occurrences(*text, "vmaxps") == 2 * rows);
    CHECK(occurrences(*text, "vzeroupper") == 1);
    // Nothing else comes between them: no spill, copy or address arithmetic.
    CHECK(occurrences(span_of(*text, "vfmadd"), "\n") <= 3 * rows);
  }
}

TEST_CASE("an AArch64 tile is fused multiply-adds, with no spills") {
  const Target target = find_target("cpu:aarch64");
  const auto text = disassemble(matrix_tile(target, 8, 100), target);
  if (!text) return;
  CAPTURE(*text);
  CHECK(occurrences(*text, "fmla") == 16);
  CHECK(occurrences(span_of(*text, "fmla"), "[sp") == 0);
}

/// Reads one parameter before it waits for earlier kernels, and another after.
Kernel sum_of_two(const Target& target) {
  return for_each(target, 100, [&](Builder& b, const Index& i) {
    const Index guard = 50 - i;
    const Value early = b.load({DType::f32, 4}, b.advance(b.parameter(), i * 16), 16);
    if (target.gpu.dependent_launch) {
      b.emit(in::LaunchDependents{});
      b.emit(in::AwaitPredecessors{});
    }
    const Value late =
        b.load({DType::f16, 4}, b.advance(b.parameter(), i * 8), 8, b.holds({&guard, 1}));
    const Value sum = b.compute(Op::fma, {early, early, b.convert(late, DType::f32)});
    b.store(b.advance(b.parameter(), i * 16), apply(b, target, Op::sigmoid, {sum}), 16);
  });
}

TEST_CASE("PTX has wide loads, cached as constant only where nothing can be writing") {
  for (const Target& target : known_targets()) {
    if (target.backend != Backend::cuda) continue;
    const Kernel kernel = sum_of_two(target);
    const std::string text = emit({&kernel, 1}, target).bytes;
    CAPTURE(text);
    CHECK(occurrences(text, "ld.global.nc.v") == (kernel.overlaps ? 1 : 2));
    CHECK(occurrences(text, "ld.global") == 2);
    CHECK(occurrences(text, "st.global") == 1);
    CHECK(occurrences(text, ".reqntid 1, 1, 1") == 1);
    assemble(text, target);
  }
}

TEST_CASE("the same kernels give the same bytes, however many are compiled together") {
  for (const Target& target : {host_target(), find_target("ptx:sm_90"), find_target("opencl")}) {
    std::vector<Kernel> kernels(12, sum_of_two(target));
    for (size_t i = 0; i < kernels.size(); ++i) kernels[i].name = fmt::format("k{}", i);
    int done = 0;
    const Code code = emit(kernels, target, [&](int count) { done = count; });
    CHECK(done == 12);
    CHECK(code.bytes == emit(kernels, target).bytes);
    if (target.is_gpu()) CHECK(code.bytes.starts_with(emit({kernels.data(), 1}, target).bytes));
  }
}

TEST_CASE("a model may have no kernels") {
  for (const Target& target : known_targets()) CHECK(emit({}, target).entries.empty());
}

TEST_CASE("a call to a library is a bug, not an import") {
  Target target = find_target("cpu:x86-64-v2");
  target.cpu.converts_f16 = true;
  const Kernel kernel = sum_of_two(target);
  CHECK_THROWS_WITH_AS(emit({&kernel, 1}, target), doctest::Contains("__extendhfsf2"), Bug);
}

TEST_CASE("Clang finds faults in OpenCL source") {
  check_opencl("__kernel void k(__global int* p) { *p = get_local_id(0); }");
  CHECK_THROWS_WITH_AS(check_opencl("__kernel void k(__global int* p) { __local int* q = p; }"),
                       doctest::Contains("address space"), Bug);
}

TEST_CASE("an unknown target suggests the nearest, if any is near") {
  for (const auto& [given, nearest] : {std::pair{"cpu:cortex_m4", "cpu:cortex-m4"},
                                       {"Cortex-M33", "cpu:cortex-m33"},
                                       {"cpu:m55", "cpu:cortex-m55"},
                                       {"cuda:sm90a", "ptx:sm_90a"},
                                       {"ptx:sm_121", "ptx:sm_120"},
                                       {"cpu:riscv32", "cpu:rv32imc"},
                                       {"x86_64_v3", "cpu:x86-64-v3"},
                                       {"opncl", "opencl"}}) {
    CHECK_THROWS_WITH_AS(find_target(given),
                         doctest::Contains(fmt::format("; the nearest is {}\n", nearest).c_str()),
                         Error);
  }
  for (const char* far : {"cpu:z80", "", "ptx:"})
    CHECK_THROWS_WITH_AS(find_target(far), doctest::Contains("'\n  the targets are"), Error);
}

TEST_CASE("an unknown target is an error that lists the choices") {
  CHECK_THROWS_WITH_AS(find_target("cpu:z80"), doctest::Contains("cpu:x86-64-v3"), Error);
  CHECK(host_runs(host_target()));
}

}  // namespace
}  // namespace ingot::test
