// The kernel of a tiled product. Weights start on their way while earlier kernels still run; the
// steps of k then flow through shared memory; and the sums pass through it once more, so that each
// thread finishes and stores whole vectors, however the multiplier had scattered them.
#include <algorithm>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/multiplier.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/reduction.h"

namespace ingot::gpu {
namespace {

class BlockWriter {
 public:
  BlockWriter(KernelWriter& writer, Grid& grid, const Product& product, const Tiling& tiling,
              const Dims& blocks, const Indices& block)
      : w_(writer),
        b_(writer.b),
        grid_(grid),
        p_(product),
        t_(tiling),
        blocks_(blocks),
        block_(block),
        steps_(tiling.steps(product)),
        lanes_(tiling.store_lanes(product)),
        stores_(ceil_div(int64_t{tiling.m()} * tiling.n() / lanes_, grid.threads())),
        memory_(grid.allocate(tiling.shared_bytes(product))),
        rows_(writer, grid, product, product.rows, tiling,
              {block[0], block[1], tiling.m(), block[3] * steps_}, memory_),
        columns_(writer, grid, product, product.columns, tiling,
                 {block[0], block[2], tiling.n(), block[3] * steps_},
                 b_.advance(memory_, rows_.ring_bytes())),
        multiplier_(writer, grid, product, tiling) {}

  void write() {
    if (p_.columns.packed) start_weights();
    read_epilogue_ahead(true);
    grid_.when_ready([&] {
      Indices wanted;
      p_.batch.guard_tile(block_[0], 1, wanted);
      p_.rows.outer.guard_tile(block_[1], t_.m(), wanted);
      p_.columns.outer.guard_tile(block_[2], t_.n(), wanted);
      b_.when(b_.holds(wanted), [&] {
        start_operands();
        const Values sums = multiply();
        await_copies(0);
        multiplier_.spill(sums, memory_);
        grid_.barrier();
        finish();
      });
    });
    // A block that did nothing may still have weights on their way.
    if (is_async()) b_.emit(instruction::AsyncWait{0});
  }

 private:
  /// A vector of the result.
  struct Output {
    Index m, n;  // within the tile
    Indices in_tile;
    Indices point;
    Indices guards;
  };

  bool is_async() const {
    return w_.problem.target.gpu.async_copy && (p_.rows.copied || p_.columns.copied);
  }

  void commit() {
    if (is_async()) b_.emit(instruction::AsyncCommit{});
  }

  void await_copies(int pending) {
    if (is_async()) b_.emit(instruction::AsyncWait{pending});
    grid_.barrier();
  }

  void start_weights() {
    if (p_.columns.copied) {
      b_.loop(0, t_.ahead, [&](const Index& step) { columns_.copy(step); });
      commit();
    } else {
      columns_.put(0, columns_.fetch(0));
    }
    if (w_.problem.target.gpu.dependent_launch) {
      b_.when(b_.holds(Indices{-block_[1]}),
              [&] { columns_.prefetch(p_.columns.copied ? t_.ahead : 1); });
    }
  }

  void start_operands() {
    std::vector<Staging*> waiting{&rows_};
    if (!p_.columns.packed) waiting.push_back(&columns_);
    b_.loop(0, t_.ahead, [&](const Index& step) {
      for (Staging* operand : waiting) {
        if (operand->side().copied) operand->copy(step);
      }
      commit();
    });
    read_epilogue_ahead(false);
    std::vector<Values> fetched;
    std::erase_if(waiting, [](Staging* operand) { return operand->side().copied; });
    for (Staging* operand : waiting) fetched.push_back(operand->fetch(0));
    for (size_t i = 0; i < waiting.size(); ++i) waiting[i]->put(0, fetched[i]);
  }

  Values multiply() {
    const Index trips = t_.splits > 1 && p_.k.used().is_constant()
                            ? steps_
                            : min(ceil_div(p_.k.used(), t_.depth) - block_[3] * steps_, steps_);
    const auto run = [&](const Index& begin, const Index& end, Values sums, bool refills) {
      return b_.loop(begin, end, std::move(sums), [&](const Index& step, const Values& partial) {
        return multiply_step(step, b_.holds(Indices{trips - 2 - step}), refills, partial);
      });
    };
    // Two loops, since a branch around the copies would keep them apart from the arithmetic.
    const Index refilled = p_.rows.copied || p_.columns.copied ? max(trips - t_.ahead, 0) : 0;
    return run(refilled, trips, run(0, refilled, multiplier_.zeros(), true), false);
  }

  Values multiply_step(const Index& step, Value has_next, bool refills, const Values& sums) {
    // After this barrier, nobody reads the slot of the step before.
    await_copies(t_.ahead - 1);
    const Values next_rows = fetch_if(has_next, rows_, step + 1);
    const Values next_columns = fetch_if(has_next, columns_, step + 1);
    const auto refill = [&](int part, int parts) {
      // With no other step under way, the copies cannot wait.
      if (!refills || (t_.ahead == 1 && part > 0)) return;
      for (Staging* operand : {&rows_, &columns_}) {
        if (operand->side().copied) operand->copy(step + t_.ahead, part, t_.ahead == 1 ? 1 : parts);
      }
    };
    Values result = multiplier_.multiply(sums, rows_.tile(step), columns_.tile(step), refill);
    commit();
    b_.when(has_next, [&] {
      if (!next_rows.empty()) rows_.put(step + 1, next_rows);
      if (!next_columns.empty()) columns_.put(step + 1, next_columns);
    });
    return result;
  }

  Values fetch_if(Value condition, Staging& operand, const Index& step) {
    if (operand.side().copied) return {};
    Values fetched;
    return b_.branch(
        condition, [&] { return fetched = operand.fetch(step); },
        [&] {
          Values zeros;
          for (const Value value : fetched) zeros.push_back(b_.like(value, 0));
          return zeros;
        });
  }

  Output output(const Index& trip) const {
    const Index number = trip * grid_.threads() + grid_.thread();
    const int across = t_.n() / lanes_;
    Output out{.m = p_.stores_along_rows ? number % t_.m() : number / across,
               .n = p_.stores_along_rows ? number / t_.m() : number % across * lanes_,
               .point = Indices(p_.rank)};
    add_guard(out.in_tile, int64_t{t_.m()} * across - 1 - number);
    out.guards = out.in_tile;
    p_.batch.place(block_[0], out.point, out.guards);
    p_.rows.outer.place(block_[1] * t_.m() + out.m, out.point, out.guards);
    p_.columns.outer.place(block_[2] * t_.n() + out.n + Builder::lane(lanes_), out.point,
                           out.guards);
    out.point.resize(w_.problem.group.domain.size());
    return out;
  }

  void read_epilogue_ahead(bool constants_only) {
    for (int64_t trip = 0; stores_ <= Tiling::batch_of_stores && trip < stores_; ++trip) {
      const Output out = output(trip);
      read_ahead(w_, out.point, lanes_, out.guards, constants_only);
    }
  }

  /// The sum of a vector at `count` places.
  Value sum(int count, Value mask, const std::function<Value(int)>& place) {
    Value total;
    for (int i = 0; i < count; ++i) {
      const Value part = b_.load({p_.accumulator, lanes_}, place(i), alignment(), mask);
      total = total ? b_.compute(Op::add, {total, part}) : part;
    }
    return total;
  }

  int alignment() const { return std::min(chunk_bytes, 4 * lanes_); }

  Value block_sum(const Output& out) {
    return sum(t_.units_k, b_.holds(out.in_tile), [&](int unit) {
      return b_.advance(memory_, (out.m + int64_t{unit} * t_.m()) * t_.sums_pitch() + out.n * 4);
    });
  }

  void for_each_batch(const std::function<void(const std::vector<Output>&)>& body) {
    const int64_t size = std::min(stores_, Tiling::batch_of_stores);
    b_.loop(0, stores_ / size, [&](const Index& batch) {
      std::vector<Output> outputs;
      for (int64_t i = 0; i < size; ++i) outputs.push_back(output(batch * size + i));
      body(outputs);
    });
  }

  /// All loads of a batch come before its first store, which they might otherwise have to follow.
  void store_all(const std::function<Value(const Output&)>& sum_of) {
    for_each_batch([&](const std::vector<Output>& outputs) {
      Values sums;
      for (const Output& out : outputs) {
        read_ahead(w_, out.point, lanes_, out.guards, false);
        sums.push_back(sum_of(out));
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        w_.define(w_.problem.group.reductions[0].node, sums[i]);
        w_.store(outputs[i].point, lanes_, outputs[i].guards);
      }
    });
  }

  void finish() {
    if (t_.splits == 1) {
      store_all([&](const Output& out) { return block_sum(out); });
      return;
    }
    const auto tiles = std::span(blocks_).first(3);
    const Index tile = flatten(std::span(block_).first(3), tiles);
    Split split(w_, grid_, element_count(tiles), t_.splits, int64_t{t_.m()} * t_.n() * 4);
    const auto place = [&](const Output& out, const Index& part) {
      const Index element = p_.stores_along_rows ? out.n * t_.m() + out.m : out.m * t_.n() + out.n;
      return b_.advance(split.part(tile, part), element * 4);
    };
    for_each_batch([&](const std::vector<Output>& outputs) {
      for (const Output& out : outputs) {
        b_.store(place(out, block_[3]), block_sum(out), alignment(), w_.holds(out.guards, lanes_));
      }
    });
    split.when_last(tile, [&] {
      store_all([&](const Output& out) {
        return sum(t_.splits, w_.holds(out.guards, lanes_),
                   [&](int part) { return place(out, part); });
      });
    });
  }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Product& p_;
  const Tiling& t_;
  const Dims& blocks_;
  const Indices& block_;  // batch, tile along m, tile along n, split
  int64_t steps_;
  int lanes_;
  int64_t stores_;  // by each thread
  Value memory_;
  Staging rows_;
  Staging columns_;
  Multiplier multiplier_;
};

}  // namespace

void write_product(KernelWriter& writer, const Product& product, const Tiling& tiling) {
  const Dims blocks{product.batch.size(), ceil_div(product.rows.outer.size(), tiling.m()),
                    ceil_div(product.columns.outer.size(), tiling.n()), tiling.splits};
  Grid grid(writer, blocks, tiling.threads(product));
  grid.for_each_block([&](const Indices& block) {
    BlockWriter(writer, grid, product, tiling, blocks, block).write();
  });
}

}  // namespace ingot::gpu
