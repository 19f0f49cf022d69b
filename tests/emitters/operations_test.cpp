// Every scalar operation on every dtype, run on each back end against the reference meaning.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>

#include "emitters/host.h"
#include "ir/error.h"
#include "passes/schedule/math/apply.h"
#include "tests/emitters/device.h"

namespace ingot::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int sample_count = 6 * 1536;
constexpr int slot_bytes = 8 * sample_count;
constexpr std::array dtypes{DType::boolean, DType::i8,  DType::u8,  DType::i16, DType::u16,
                            DType::i32,     DType::u32, DType::i64, DType::u64, DType::f16,
                            DType::bf16,    DType::f32, DType::f64};

struct Case {
  Op op;
  DType result;
  std::optional<Scalar> literal;  // in place of the second operand
};

std::vector<Case> cases_for(DType dtype) {
  std::vector<Case> cases;
  for (int number = 0; number <= static_cast<int>(Op::requantize_single_rounding); ++number) {
    const auto op = static_cast<Op>(number);
    if (!accepts(op, dtype) || op == Op::select || op == Op::convert || op == Op::bitcast) continue;
    // Halves share the approximations of f32.
    if (is_float(dtype) && bytes(dtype) == 2 && info(op).cost > 14) continue;
    cases.push_back({op, info(op).gives_boolean ? DType::boolean : dtype});
  }
  for (const DType result : dtypes) {
    cases.push_back({Op::convert, result});
    if (bytes(result) == bytes(dtype)) cases.push_back({Op::bitcast, result});
  }
  const auto with_literals = [&](Op op, std::initializer_list<double> values) {
    for (const double value : values) cases.push_back({op, dtype, Scalar::of(dtype, value)});
  };
  if (dtype == DType::f32) {
    with_literals(Op::pow, {2, 3, 4, -1, 0.5, -0.5});
    with_literals(Op::max, {0, std::nan("")});
    with_literals(Op::min, {6});
  } else if (dtype == DType::i32 || dtype == DType::u8) {
    for (const Op op : {Op::divide, Op::remainder, Op::shift_left, Op::shift_right}) {
      with_literals(op, {0, -1, 7, 32});
    }
  }
  return cases;
}

std::vector<Scalar> edge_values(DType dtype) {
  std::vector<Scalar> values;
  for (const double magnitude : {0.0,
                                 1.0,
                                 2.0,
                                 3.0,
                                 0.5,
                                 2.5,
                                 7.0,
                                 8.0,
                                 31.0,
                                 32.0,
                                 64.0,
                                 88.7,
                                 128.0,
                                 255.5,
                                 709.7,
                                 65519.0,
                                 65520.0,
                                 0x1p31,
                                 0x1p32,
                                 0x1p63,
                                 0x1p64,
                                 0x1.0100000001p0,
                                 0x1.0020000001p0,
                                 0x1.01000001p32,
                                 0x1p-25,
                                 1e-40,
                                 1e-310,
                                 3e38,
                                 1e308,
                                 std::numbers::pi,
                                 0x1.f37c8ap95,
                                 1e22,
                                 infinity}) {
    values.push_back(Scalar::of(dtype, magnitude));
    values.push_back(Scalar::of(dtype, -magnitude));
  }
  values.push_back(Scalar::of(dtype, std::nan("")));
  return values;
}

/// Every pair of edge values, then random bits, and random numbers of everyday sizes.
std::array<std::vector<Scalar>, 3> samples_for(DType dtype) {
  const std::vector<Scalar> edges = edge_values(dtype);
  std::mt19937_64 random(static_cast<int>(dtype));
  const auto draw = [&](size_t i) {
    const double unit = std::ldexp(static_cast<double>(static_cast<int64_t>(random())), -63);
    if (i % 4 == 0 && dtype != DType::boolean) return Scalar{dtype, random() >> (64 - bits(dtype))};
    return Scalar::of(dtype, unit * (i % 4 == 1 ? 1.5 : i % 4 == 2 ? 5 : 100));
  };
  std::array<std::vector<Scalar>, 3> samples;
  for (size_t i = 0; i < sample_count; ++i) {
    const bool is_edge = i < edges.size() * edges.size();
    samples[0].push_back(is_edge ? edges[i / edges.size()] : draw(i));
    samples[1].push_back(is_edge ? edges[i % edges.size()] : draw(i / 4));
    samples[2].push_back(draw(i / 16));
  }
  return samples;
}

/// Emulating a small core is slow, so it gets one vector in eight unless INGOT_ALL_SAMPLES is set.
int stride_for(const Target& target) {
  return target.cpu.pointer_bits == 32 && std::getenv("INGOT_ALL_SAMPLES") == nullptr ? 8 : 1;
}

Kernel kernel_for(const Target& target, DType dtype, int lanes) {
  return for_each(
      target, sample_count / lanes / stride_for(target), [&](Builder& b, const Index& tile) {
        const Index i = tile * stride_for(target);
        Values inputs;
        for (int k = 0; k < 3; ++k) {
          inputs.push_back(
              b.load({dtype, lanes}, b.advance(b.parameter(), i * lanes * bytes(dtype))));
        }
        const Value output = b.parameter();
        int64_t slot = 0;
        for (const Case& it : cases_for(dtype)) {
          Values operands(inputs.begin(), inputs.begin() + info(it.op).arity);
          if (it.literal) operands[1] = b.literal(*it.literal);
          b.store(b.advance(output, (i * lanes * bytes(it.result)) + (slot++ * slot_bytes)),
                  apply(b, target, it.op, operands, it.result));
        }
      });
}

/// The table of docs/numerics.md, as the distance from the C library's rounded result.
int allowed_ulps(Op op, DType dtype) {
  if (bytes(dtype) == 2) return op == Op::exp ? 1 : 0;
  switch (op) {
    case Op::log:
    case Op::atan:
    case Op::expm1: return 2;
    case Op::exp:
    case Op::sigmoid:
    case Op::log1p:
    case Op::tanh:
    case Op::sin:
    case Op::cos: return 3;
    case Op::erf: return 6;
    case Op::pow: return dtype == DType::f32 ? 4 : 24;
    default: return 0;
  }
}

bool is_acceptable(Op op, std::span<const Scalar> operands, Scalar wanted, Scalar got) {
  if (!is_float(got.dtype) || op == Op::bitcast) return false;
  const double expected = wanted.as_double();
  const double actual = got.as_double();
  if (std::isnan(expected) && std::isnan(actual)) return true;
  if (op == Op::fma) {
    const DType wide = got.dtype == DType::f64 ? DType::f64 : DType::f32;
    const auto [a, b, c] =
        std::array{operands[0].as_double(), operands[1].as_double(), operands[2].as_double()};
    const double once = wide == DType::f64 ? std::fma(a, b, c) : std::fmaf(a, b, c);
    const double twice = Scalar::of(wide, Scalar::of(wide, a * b).as_double() + c).as_double();
    return got == Scalar::of(got.dtype, once) || got == Scalar::of(got.dtype, twice) ||
           (std::isnan(twice) && std::isnan(actual));
  }
  if (std::isnan(expected) || std::isnan(actual)) return false;
  const bool may_flush = op == Op::exp || op == Op::sigmoid || op == Op::pow;
  const double flush_below = got.dtype == DType::f64 ? 0x1p-1021 : 0x1p-125;
  if (may_flush && actual == 0 && std::abs(expected) < flush_below) return true;
  if (expected == 0 && !may_flush) return false;
  const uint64_t distance = std::max(wanted.bits, got.bits) - std::min(wanted.bits, got.bits);
  return distance <= static_cast<uint64_t>(allowed_ulps(op, got.dtype));
}

bool is_subnormal(const Scalar& x) {
  return (x.dtype == DType::f32 || x.dtype == DType::bf16) && x.as_double() != 0 &&
         std::abs(x.as_double()) < std::numeric_limits<float>::min();
}

/// The operands of one dtype, and the right results of each case, as they lie in memory.
struct Reference {
  explicit Reference(DType dtype) : cases(cases_for(dtype)) {
    for (const std::vector<Scalar>& samples : samples_for(dtype)) {
      Bytes& input = inputs.emplace_back(sample_count * bytes(dtype));
      for (int i = 0; i < sample_count; ++i) {
        std::memcpy(&input[i * bytes(dtype)], &samples[i].bits, bytes(dtype));
      }
      operands.push_back(samples);
    }
    for (const Case& it : cases) {
      std::vector<Scalar>& wanted = results.emplace_back();
      for (int i = 0; i < sample_count; ++i)
        wanted.push_back(evaluate(it.op, it.result, operands_of(it, i)));
    }
  }

  std::vector<Scalar> operands_of(const Case& it, int i) const {
    std::vector all{operands[0][i], it.literal.value_or(operands[1][i]), operands[2][i]};
    all.resize(info(it.op).arity);
    return all;
  }

  std::vector<Case> cases;
  std::vector<std::vector<Scalar>> operands;
  std::vector<std::vector<Scalar>> results;
  std::vector<Bytes> inputs;
};

/// Describes the first wrong result of a case.
std::string first_fault(const Reference& reference, size_t slot, const Bytes& output,
                        const Target& target, int lanes) {
  // The vector units of 32-bit Arm take subnormal numbers for zero.
  const bool flushes = target.cpu.pointer_bits == 32 && lanes > 1;
  const int stride = stride_for(target);
  const Case& it = reference.cases[slot];
  const int size = bytes(it.result);
  for (int i = 0; i < sample_count; ++i) {
    if (i / lanes % stride != 0) continue;
    const Scalar wanted = reference.results[slot][i];
    Scalar got{it.result};
    std::memcpy(&got.bits, &output[(slot * slot_bytes) + (i * size)], size);
    if (got == wanted) continue;
    const std::vector<Scalar> operands = reference.operands_of(it, i);
    if (is_acceptable(it.op, operands, wanted, got)) continue;
    if (flushes && (is_subnormal(wanted) || std::ranges::any_of(operands, is_subnormal))) continue;
    std::string text = fmt::format("{} of {}", info(it.op).name, to_string(operands[0].dtype));
    for (const Scalar& operand : operands) text += " " + to_string(operand);
    return text + fmt::format(" is {} {} ({:#x}), not {} ({:#x})", to_string(it.result),
                              to_string(wanted), wanted.bits, to_string(got), got.bits);
  }
  return "";
}

void check_operations(std::string_view target_name, int lanes) {
  static const std::vector<Reference> references(dtypes.begin(), dtypes.end());
  const Target target = find_target(target_name);
  std::vector<Kernel> kernels;
  for (const DType dtype : dtypes) kernels.push_back(kernel_for(target, dtype, lanes));
  const Device device = load(kernels, target);
  for (size_t number = 0; device && number < references.size(); ++number) {
    const Reference& reference = references[number];
    std::vector<Bytes> buffers = reference.inputs;
    buffers.emplace_back(reference.cases.size() * slot_bytes);
    device(static_cast<int>(number), buffers);
    for (size_t slot = 0; slot < reference.cases.size(); ++slot) {
      const std::string fault = first_fault(reference, slot, buffers.back(), target, lanes);
      CHECK_MESSAGE(fault.empty(), fault);
    }
  }
}

TEST_CASE("operations without fused multiply-add or halves") {
  check_operations("cpu:x86-64-v2", 3);
}
TEST_CASE("operations on scalars") { check_operations("cpu:x86-64-v3", 1); }
TEST_CASE("operations on AVX2") { check_operations("cpu:x86-64-v3", 8); }
TEST_CASE("operations on AVX-512") { check_operations("cpu:x86-64-v4", 16); }
TEST_CASE("operations on AArch64") { check_operations("cpu:aarch64", 4); }
TEST_CASE("operations on RISC-V") { check_operations("cpu:riscv64", 1); }
TEST_CASE("operations on ARMv7-A") { check_operations("cpu:armv7-a", 4); }
TEST_CASE("operations in software on RISC-V") { check_operations("cpu:rv32imc", 1); }
TEST_CASE("operations in software") { check_operations("cpu:cortex-m0plus", 1); }
TEST_CASE("operations on Cortex-M4") { check_operations("cpu:cortex-m4", 1); }
TEST_CASE("operations on Helium") { check_operations("cpu:cortex-m55", 4); }
TEST_CASE("operations in OpenCL") { check_operations("opencl", 1); }
TEST_CASE("operations in PTX") { check_operations("ptx:sm_80", 4); }

TEST_CASE("the cosine of the f64 nearest to a multiple of a right angle") {
  // The C library is no reference here: it is 8 ulp out. The value is from 400-digit arithmetic.
  const Target target = host_target();
  const Kernel kernel = for_each(target, 1, [&](Builder& b, const Index&) {
    const Value place = b.parameter();
    b.store(place, apply(b, target, Op::cos, {b.load({DType::f64}, place)}));
  });
  std::vector<Bytes> buffers{to_bytes<double>({0x1.6ac5b262ca1ffp849})};
  load({kernel}, target)(0, buffers);
  CHECK(std::abs((from_bytes<double>(buffers[0])[0] / -4.687165924254628e-19) - 1) < 0x1p-51);
}

}  // namespace
}  // namespace ingot::test
