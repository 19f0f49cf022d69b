// What keeps a microcontroller's arena small: overlap, the packing, and the order of kernels.
#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "ir/builder.h"
#include "passes/memory/arena.h"
#include "passes/pipeline.h"
#include "passes/plan/overlap.h"

namespace ingot {
namespace {

/// Of a kernel that copies bytes one by one, from place `from(i)` to place `to(i)`.
std::optional<int64_t> lead_of(int64_t count, const std::function<Index(const Index&)>& from,
                               const std::function<Index(const Index&)>& to) {
  Builder b(DType::i32);
  const Value operand = b.parameter();
  const Value result = b.parameter();
  b.loop(0, count, [&](const Index& i) {
    b.store(b.advance(result, to(i)), b.load({DType::i8}, b.advance(operand, from(i))));
  });
  const std::vector<Lead> leads = find_leads(b.finish());
  return leads.empty() ? std::nullopt : std::optional(leads[0].bytes);
}

TEST_CASE("a lead is never shorter than a walk through every access finds") {
  const std::vector<std::function<Index(const Index&)>> places{
      [](const Index& i) { return i; },
      [](const Index& i) { return i * 3 + 5; },
      [](const Index& i) { return i / 2; },
      [](const Index& i) { return 2000 - i; },
      [](const Index& i) { return i / 7 * 9 + i % 7; },
      [](const Index& i) { return i % 16 * 100 + i / 16; },
      [](const Index& i) { return clamp(i - 10, 0, 150); }};
  for (const int64_t count : {200, 1999}) {
    for (const auto& from : places) {
      for (const auto& to : places) {
        int64_t written = 0;
        int64_t needed = 0;
        for (int64_t i = 0; i < count; ++i) {
          needed = std::max(needed, written - from(i).constant());
          written = std::max(written, to(i).constant() + 1);
        }
        const int64_t lead = lead_of(count, from, to).value_or(-1);
        CHECK(lead >= needed);
        if (count == 200) CHECK(lead == needed);  // so few trips are taken one by one
      }
    }
  }
}

TEST_CASE("an operand that is read at places that the data decides is not overlapped") {
  Builder b(DType::i32);
  const Value operand = b.parameter();
  const Value result = b.parameter();
  b.loop(0, 100, [&](const Index& i) {
    const Index place = b.bind(b.load({DType::i32}, b.advance(operand, i * 4)), 0, 99);
    b.store(b.advance(result, i * 4), b.load({DType::i32}, b.advance(operand, place * 4)));
  });
  Kernel kernel = b.finish();
  CHECK(find_leads(kernel).at(0).bytes == 99 * 4);
  kernel.tiles = 2;
  CHECK(find_leads(kernel).empty());
}

TEST_CASE("a thorough packing overlaps only what may, and is never worse") {
  std::mt19937 random;
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Allocation> all;
    for (int time = 0; time < 12; ++time) {
      const auto size = static_cast<int64_t>(random() % 1000);
      all.push_back({size, time, time + 1 + static_cast<int>(random() % 4 == 0 ? 2 : 0)});
      all.back().is_port = time == 0 || time == 11;
      if (time > 0 && all[time - 1].last == time) all.back().leads[time - 1] = random() % 500;
    }
    const int64_t quick = pack_arena(all, 4);
    const int64_t size = pack_arena(all, 4, true);
    CHECK(size <= quick);
    const auto is_clear_of = [&](size_t lower, size_t upper) {
      const Allocation& a = all[lower];
      return all[upper].offset - a.offset >=
             std::min(a.bytes, a.leads.contains(upper) ? a.leads.at(upper) : a.bytes);
    };
    for (size_t i = 0; i < all.size(); ++i) {
      CHECK(all[i].offset + all[i].bytes <= size);
      for (size_t j = 0; j < i; ++j) {
        if (all[j].last >= all[i].first || (all[i].is_port && all[j].is_port))
          CHECK((is_clear_of(i, j) || is_clear_of(j, i)));
      }
    }
  }
}

struct Sketch {
  Graph graph;

  NodeId stored(Op op, NodeId x) { return graph.keep(graph.map(op, {x, x})); }
  NodeId repeated(NodeId x, int64_t length) {
    const Index from = axis(0, length) / (length / graph[x].shape[0].constant());
    return graph.keep(graph.view(x, {length}, {{from}}));
  }
  /// Reads from the end, so that its result cannot overlap its operand.
  NodeId sampled(NodeId x, int64_t length) {
    return graph.keep(graph.view(x, {length}, {{graph[x].shape[0] - 1 - axis(0, length) * 3}}));
  }

  Plan plan(NodeId result, bool io_in_arena = false) {
    graph.output("y", result);
    return lower({{{"main", graph}}}, {find_target("cpu:cortex-m4")}, {.io_in_arena = io_in_arena})
        .variants[0]
        .plans[0];
  }
};

TEST_CASE("a chain of layers needs little more than its largest tensor") {
  Sketch s;
  NodeId x = s.graph.input("x", DType::i8, {4096});
  x = s.stored(Op::multiply, s.repeated(s.stored(Op::multiply, x), 16384));
  const Plan plan = s.plan(s.sampled(x, 64), true);
  CHECK(plan.arena_bytes <= 16384 + 512);
  CHECK(plan.port_offsets.size() == 2);
}

TEST_CASE("a large tensor between small ones is never stored whole") {
  Sketch s;
  const NodeId x = s.graph.input("x", DType::i8, {64, 4});
  const Shape wide{64, 512};
  const NodeId large =
      s.stored(Op::multiply, s.graph.view(x, wide, {{axis(0, 64), axis(1, 512) % 4}}));
  const NodeId y =
      s.graph.reduce(large, {62}, {Op::max, {{axis(0, 62) + axis(1, 3), axis(2, 512)}}, {3, 512}});
  const Plan plan = s.plan(y);
  CHECK(plan.arena_bytes + plan.scratch_bytes < 4 * 512);
}

TEST_CASE("one branch is finished before another is begun") {
  Sketch s;
  const NodeId x = s.graph.input("x", DType::i8, {64});
  NodeIds branches;
  for (const int64_t length : {8192, 8256, 8320}) branches.push_back(s.repeated(x, length));
  for (NodeId& branch : branches) branch = s.sampled(branch, 64);
  const NodeId sum = s.graph.map(Op::add, {branches[0], branches[1]});
  const Plan plan = s.plan(s.graph.map(Op::add, {sum, branches[2]}));
  CHECK(plan.arena_bytes >= 8320);
  CHECK(plan.arena_bytes <= 8320 + 512);
}

}  // namespace
}  // namespace ingot
