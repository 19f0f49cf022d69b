#include "ir/builder.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "ir/error.h"

namespace ingot {
namespace {

template <class Kind>
int64_t count(const Block& block) {
  return std::ranges::count_if(block.instructions, &Instruction::is<Kind>);
}

TEST_CASE("pure work is done once, outside the loop, and unused work not at all") {
  Builder b(DType::i64);
  const Value from = b.parameter();
  const Value to = b.parameter();
  const Value scale = b.load({DType::f32}, from);
  b.loop(0, 10, [&](const Index& i) {
    const Value square = b.compute(Op::multiply, {scale, scale});
    CHECK(b.compute(Op::multiply, {scale, scale}) == square);
    b.load({DType::f32}, b.advance(to, i * 4));
    b.store(b.advance(to, i * 4), square);
  });
  const Kernel kernel = b.finish();
  verify(kernel);
  const Block& body = kernel.body.instructions.back().blocks.at(0);
  CHECK(count<instruction::Compute>(kernel.body) == 1);
  CHECK(count<instruction::Compute>(body) == 1);  // i * 4
  CHECK(count<instruction::Load>(body) == 0);
  CHECK((kernel.parameters[0].reads && !kernel.parameters[0].writes));
  CHECK((!kernel.parameters[1].reads && kernel.parameters[1].writes));
}

TEST_CASE("indices are 32 bits wide only where their range allows") {
  Builder b(DType::i32);
  const Index row = b.bind(b.builtin(instruction::Builtin::Kind::block), 0, 65535);
  CHECK(b.type(b.value(row * 1024)).element == DType::i32);
  CHECK(b.type(b.value(row * 65536)).element == DType::i64);
}

TEST_CASE("a value cannot leave its loop") {
  Builder b(DType::i32);
  const Value buffer = b.parameter();
  Value inner;
  b.loop(0, 2, [&](const Index&) { inner = b.load({DType::f32}, buffer); });
  CHECK_THROWS_AS(b.store(buffer, inner), Bug);
}

}  // namespace
}  // namespace ingot
