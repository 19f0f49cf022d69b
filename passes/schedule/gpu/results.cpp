#include "passes/schedule/gpu/results.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/writer/attention.h"

namespace ingot::gpu {

Results::Results(KernelWriter& writer, Grid& grid, const Product& product, const Tiling& tiling,
                 Indices block, Value memory)
    : w_(writer),
      b_(writer.b),
      grid_(grid),
      p_(product),
      t_(tiling),
      attends_(writer.problem.attention() != nullptr),
      block_(std::move(block)),
      memory_(memory),
      lanes_(tiling.store_lanes(product)),
      stores_(ceil_div(int64_t{tiling.m()} * tiling.result_columns() / lanes_, grid.threads())),
      splits_(max(ceil_div(product.k.used(), tiling.steps(product) * tiling.depth), 1)) {}

Indices Results::wanted() const {
  Indices guards;
  p_.batch.guard_tile(block_[0], 1, guards);
  p_.rows.outer.guard_tile(block_[1], t_.m(), guards);
  p_.columns.outer.guard_tile(block_[2], t_.result_columns(), guards);
  add_guard(guards, splits_ - 1 - block_[3]);
  return guards;
}

Results::Output Results::output(const Index& m, const Index& n, const Indices& in_tile) const {
  Output out{
      .m = m, .n = n, .in_tile = in_tile, .point = Indices(p_.domain.size()), .guards = in_tile};
  p_.batch.place(block_[0], out.point, out.guards);
  p_.rows.outer.place(block_[1] * t_.m() + out.m, out.point, out.guards);
  p_.columns.outer.place(block_[2] * t_.result_columns() + out.n + Builder::lane(lanes_), out.point,
                         out.guards);
  out.point.resize(w_.problem.group.domain.size());
  return out;
}

Results::Output Results::output(const Index& trip) const {
  const Index number = trip * grid_.threads() + grid_.thread();
  const int across = t_.result_columns() / lanes_;
  Indices in_tile;
  add_guard(in_tile, int64_t{t_.m()} * across - 1 - number);
  return p_.stores_along_rows ? output(number % t_.m(), number / t_.m(), in_tile)
                              : output(number / across, number % across * lanes_, in_tile);
}

std::vector<Results::Output> Results::outputs(const std::vector<Run>& runs) const {
  std::vector<Output> all;
  for (const Run& run : runs) {
    for (int first = 0; first < interleaved_run; first += lanes_)
      all.emplace_back(output(run.m, run.n + first, {})).sums = b_.extract(run.sums, first, lanes_);
  }
  return all;
}

void Results::read_ahead(const std::vector<Run>& runs, bool constants_only) {
  if (stores_ > t_.batch_of_stores) return;
  for (const Output& out : outputs(runs))
    gpu::read_ahead(w_, out.point, lanes_, out.guards, constants_only);
}

void Results::read_ahead(bool constants_only) {
  for (int64_t trip = 0; stores_ <= t_.batch_of_stores && trip < stores_; ++trip) {
    const Output out = output(trip);
    gpu::read_ahead(w_, out.point, lanes_, out.guards, constants_only);
  }
}

void Results::for_each_batch(const std::function<void(const std::vector<Output>&)>& body) {
  const int64_t batches = ceil_div(stores_, t_.batch_of_stores);
  const int64_t size = ceil_div(stores_, batches);
  b_.loop(0, batches, [&](const Index& batch) {
    std::vector<Output> outputs;
    for (int64_t i = 0; i < size; ++i) outputs.push_back(output(batch * size + i));
    body(outputs);
  });
}

/// What the mask leaves out counts for nothing.
Results::Part Results::load(Value sums, Value softmax, Value mask) {
  Part part{b_.load({p_.accumulator, lanes_}, sums, alignment(), mask)};
  if (!attends_) return part;
  if (mask) mask = b_.extract(mask, 0);
  const Value both = b_.load({DType::f32, 2}, softmax, 8, mask);
  const Value maximum = b_.extract(both, 0);
  part.push_back(mask ? b_.compute(Op::select, {mask, maximum, b_.like(maximum, -INFINITY)})
                      : maximum);
  part.push_back(b_.extract(both, 1));
  return part;
}

Results::Part Results::join(const std::vector<Part>& parts) {
  if (parts.size() == 1) return parts[0];
  if (attends_) {
    std::vector<PartialSoftmax> softmaxes;
    for (const Part& part : parts) softmaxes.push_back({part[0], part[1], part[2]});
    const auto [sums, running_max, denominator] = join_softmax(w_, softmaxes);
    return {sums, running_max, denominator};
  }
  Value total = parts[0][0];
  for (const Part& part : std::span(parts).subspan(1))
    total = b_.compute(Op::add, {total, part[0]});
  return {total};
}

Results::Part Results::block_sum(const Output& out) {
  std::vector<Part> parts;
  for (int64_t unit = 0; unit < t_.units_k; ++unit) {
    const auto at = [&](const Index& n) {
      return b_.advance(memory_, t_.sum_offset(unit, out.m, n));
    };
    parts.push_back(load(at(out.n), at(t_.n()), b_.holds(out.in_tile)));
  }
  return join(parts);
}

void Results::define(const Output& out, Value own) {
  const Group& group = w_.problem.group;
  w_.define(group.reductions[0].node, own);
  if (t_.matrices > 1) {
    Output twin = out;
    twin.n = out.n + t_.result_columns();
    w_.define(group.reductions[1].node, block_sum(twin)[0]);
  }
  if (group.window == 1) return;
  w_.define(group.reductions[0].node, [=, this](const Indices& at, int lanes) {
    const Index column = p_.columns.outer.position(at) % t_.n();
    // Each lane's sum is in an aligned vector: mostly all in one, and often in our own.
    std::vector<std::pair<Index, Value>> vectors{{out.n, own}};
    Values picked;
    for (int lane = 0; lane < lanes; ++lane) {
      const Index n = at_lane({column}, lane)[0];
      Output other = out;
      other.n = n / lanes_ * lanes_;
      auto known = std::ranges::find(vectors, other.n, &std::pair<Index, Value>::first);
      if (known == vectors.end()) known = vectors.emplace(known, other.n, block_sum(other)[0]);
      const Index place = n % lanes_;
      Value value = b_.extract(known->second, static_cast<int>(place.high()));
      for (auto i = static_cast<int>(place.high()); i-- > place.low();)
        value = b_.compute(Op::select,
                           {b_.holds(Indices{i - place}), b_.extract(known->second, i), value});
      picked.push_back(value);
    }
    return b_.join(picked);
  });
}

/// All loads of a batch come before its first store, which they might otherwise have to follow.
void Results::store(std::span<const Output> outputs,
                    const std::function<Part(const Output&)>& sum_of) {
  Values sums;
  for (const Output& out : outputs) {
    gpu::read_ahead(w_, out.point, lanes_, out.guards, false);
    const Part whole = sum_of(out);
    sums.push_back(attends_ ? normalise(w_, {whole[0], whole[1], whole[2]}) : whole[0]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    define(outputs[i], sums[i]);
    w_.store(outputs[i].point, lanes_, outputs[i].guards);
  }
}

void Results::store_all(const std::function<Part(const Output&)>& sum_of) {
  for_each_batch([&](const std::vector<Output>& outputs) { store(outputs, sum_of); });
}

void Results::finish(const std::vector<Run>& runs) {
  const std::vector<Output> all = outputs(runs);
  const size_t batch = t_.batch_of_stores;
  for (size_t first = 0; first < all.size(); first += batch) {
    store(std::span(all).subspan(first, std::min(batch, all.size() - first)),
          [](const Output& out) { return Part{out.sums}; });
  }
}

void Results::finish() {
  grid_.barrier();
  b_.when(b_.holds(Indices{1 - splits_}),
          [&] { store_all([&](const Output& out) { return block_sum(out); }); });
  b_.when(b_.holds(Indices{splits_ - 2}), [&] { finish_in_last_block(); });
}

void Results::finish_in_last_block() {
  const Dims blocks = t_.blocks(p_);
  const auto tiles = std::span(blocks).first(3);
  const Index tile = flatten(std::span(block_).first(3), tiles);
  const int64_t sums_bytes = int64_t{t_.m()} * t_.n() * 4;
  const int64_t softmax_bytes = attends_ ? round_up(int64_t{t_.m()} * 8, chunk_bytes) : 0;
  Split split(w_, grid_, element_count(tiles), t_.splits, sums_bytes + softmax_bytes);
  const auto sums_at = [&](const Output& out, const Index& part) {
    const Index element = p_.stores_along_rows ? out.n * t_.m() + out.m : out.m * t_.n() + out.n;
    return b_.advance(split.part(tile, part), element * 4);
  };
  const auto softmax_at = [&](const Output& out, const Index& part) {
    return b_.advance(split.part(tile, part), out.m * 8 + sums_bytes);
  };
  const auto holds = [&](Indices guards, const Index& more) {
    add_guard(guards, more);
    return w_.holds(guards, lanes_);
  };
  for_each_batch([&](const std::vector<Output>& outputs) {
    for (const Output& out : outputs) {
      const Part own = block_sum(out);
      b_.store(sums_at(out, block_[3]), own[0], alignment(), w_.holds(out.guards, lanes_));
      if (!attends_) continue;
      b_.store(softmax_at(out, block_[3]), b_.join({own[1], own[2]}), 8,
               holds(out.in_tile, -out.n));
    }
  });
  // Where either one block or all take part, the loads need no masks, and so go out together.
  const Index count = (splits_ - 1).divisor() == splits_.high() - 1 ? splits_.high() : splits_;
  split.when_last(tile, count, [&] {
    store_all([&](const Output& out) {
      std::vector<Part> parts;
      for (int part = 0; part < splits_.high(); ++part) {
        parts.push_back(
            load(sums_at(out, part), softmax_at(out, part), holds(out.guards, count - 1 - part)));
      }
      return join(parts);
    });
  });
}

}  // namespace ingot::gpu
