#include "passes/plan/timestamps.h"

#include <cstddef>

#include "ir/access.h"
#include "ir/splice.h"

namespace ingot {

Kernel with_timestamps(const Kernel& kernel) {
  using Builtin = instruction::Builtin;
  Builder b(DType::i32);
  Values parameters;
  for (const Parameter& parameter : kernel.parameters)
    parameters.push_back(b.parameter(parameter.is_image));
  const Value timestamps = b.parameter();
  const Index thread = b.bind(b.builtin(Builtin::Kind::thread), 0, kernel.block[0] - 1);
  Indices is_first{-thread};
  for (int i = 0; i < 3; ++i)
    is_first.push_back(-b.bind(b.builtin(Builtin::Kind::block, i), 0, kernel.grid[i] - 1));
  const auto record = [&](int64_t offset, const Indices& guards) {
    b.when(b.holds(guards), [&] {
      b.store(b.advance(timestamps, offset),
              b.emit(instruction::ReadClock{}, {}, {{DType::u64}})[0]);
    });
  };

  record(offsetof(Timestamps, start), is_first);
  splice(b, kernel, [&](const Builtin& builtin) {
    return builtin.kind == Builtin::Kind::argument ? parameters[builtin.number]
                                                   : b.builtin(builtin.kind, builtin.number);
  });
  record(offsetof(Timestamps, end), {-thread});

  Kernel written = b.finish();
  Kernel result = kernel;
  result.parameters = std::move(written.parameters);
  result.types = std::move(written.types);
  result.body = std::move(written.body);
  return result;
}

}  // namespace ingot
