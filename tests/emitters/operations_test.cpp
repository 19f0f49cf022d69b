// Every scalar operation on every dtype, run on each back end against the reference meaning.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "emitters/host.h"
#include "ir/error.h"
#include "passes/schedule/math.h"
#include "tests/emitters/device.h"

namespace ingot::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int sample_count = 12 * 1024;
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

Kernel kernel_for(const Target& target, DType dtype, int lanes) {
  return for_each(target, sample_count / lanes, [&](Builder& b, const Index& i) {
    Values inputs;
    for (int k = 0; k < 3; ++k) {
      inputs.push_back(b.load({dtype, lanes}, b.advance(b.parameter(), i * lanes * bytes(dtype))));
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
  if (wanted == got) return true;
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

void check_results(const Case& it, const std::array<std::vector<Scalar>, 3>& samples,
                   const std::byte* results, const std::string& where) {
  std::string failure;
  int failures = 0;
  for (int i = 0; i < sample_count; ++i) {
    const std::array all{samples[0][i], it.literal.value_or(samples[1][i]), samples[2][i]};
    const auto operands = std::span(all).first(info(it.op).arity);
    const Scalar wanted = evaluate(it.op, it.result, operands);
    Scalar got{it.result};
    std::memcpy(&got.bits, results + (i * bytes(it.result)), bytes(it.result));
    if (is_acceptable(it.op, operands, wanted, got) || ++failures > 3) continue;
    failure += fmt::format("\n{}: {} {} of", where, to_string(it.result), info(it.op).name);
    for (const Scalar& operand : operands) failure += " " + to_string(operand);
    failure += fmt::format(" is {} ({:#x}), not {} ({:#x})", to_string(wanted), wanted.bits,
                           to_string(got), got.bits);
  }
  CHECK_MESSAGE(failures == 0, failure);
}

void check_operations(std::string_view target_name, int lanes) {
  const Target target = find_target(target_name);
  std::vector<Kernel> kernels;
  for (const DType dtype : dtypes) kernels.push_back(kernel_for(target, dtype, lanes));
  const Device device = load(kernels, target);
  for (size_t number = 0; device && number < dtypes.size(); ++number) {
    const DType dtype = dtypes.at(number);
    const auto samples = samples_for(dtype);
    const std::vector<Case> cases = cases_for(dtype);
    std::vector<Bytes> buffers;
    for (const std::vector<Scalar>& operand : samples) {
      Bytes& buffer = buffers.emplace_back(sample_count * bytes(dtype));
      for (int i = 0; i < sample_count; ++i) {
        std::memcpy(&buffer[i * bytes(dtype)], &operand[i].bits, bytes(dtype));
      }
    }
    buffers.emplace_back(cases.size() * slot_bytes);
    device(static_cast<int>(number), buffers);
    for (size_t slot = 0; slot < cases.size(); ++slot) {
      check_results(cases[slot], samples, &buffers.back()[slot * slot_bytes],
                    fmt::format("{}, {} × {}", target.name, lanes, to_string(dtype)));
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
