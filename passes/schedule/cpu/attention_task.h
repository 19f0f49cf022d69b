// The loops of an attention kernel, and what its forms share.
#pragma once

#include <functional>
#include <optional>

#include "passes/schedule/cpu/attention.h"
#include "passes/schedule/writer/attention.h"

namespace ingot::cpu {

/// Floats in a worker's scratch memory.
class ScratchArray {
 public:
  ScratchArray(Builder& b, Value start) : b_(&b), start_(start) {}

  Value start() const { return start_; }
  ScratchArray from(const Index& element) const { return {*b_, b_->advance(start_, element * 4)}; }
  /// A vector must lie at a multiple of its size.
  Value load(const Index& element, int lanes = 1) const;
  void store(const Index& element, Value value) const;

 private:
  Builder* b_;
  Value start_;
};

/// Sums over all keys so far. Over very many keys they are compensated.
struct RunningSums {
  ScratchArray totals;
  std::optional<ScratchArray> rounded_away;
};

/// At least one key, from `first` on.
struct KeyBlock {
  Index first;
  Index count;
};

/// The tasks that share some queries, and take a part of their keys each.
struct KeySplit {
  Index part;  // this task's
  Index parts;
  Value results;   // each part's, for each query
  Value finished;  // an i32 that counts the parts

  /// A query's sums, and then its running maximum and its denominator.
  static int64_t floats_per_query(const Attention& attention);
};

/// One task's queries, which come in panels that go through a block of keys together. Queries are
/// numbered from the task's first.
class AttentionTask {
 public:
  using Operand = node::Attention::Operand;

  /// The steps of a form. `attend` is given the block, and the part of it that the panel sees.
  struct Form {
    int64_t panel_queries;
    std::function<void(const Index& panel)> begin;
    std::function<void(const KeyBlock& block)> prepare;
    std::function<void(const Index& panel, const KeyBlock& block, const KeyBlock& seen)> attend;
    std::function<void(const Index& panel)> finish;
  };

  AttentionTask(KernelWriter& writer, const Attention& attention, Indices batch_point,
                const Index& first_query, std::optional<KeySplit> split);

  KernelWriter& w;
  const Attention& p;
  const int lanes;
  const std::optional<KeySplit> split;

  void run(const Form& form);

  ScratchArray allocate(int64_t floats);
  /// Whole vectors that hold `count` floats.
  int64_t padded(int64_t count) const { return round_up(count, lanes); }

  const Index& query_count() const { return query_count_; }
  /// The query itself, or the last in place of one beyond the end.
  Index existing(const Index& query) const { return min(query, query_count_ - 1); }
  /// Over the attention's axes, its key and a feature.
  Indices point(const Index& query, const Index& key = 0) const;

  int64_t features_of(Operand operand) const;
  /// Whether neighbouring keys, rather than features, lie together in memory.
  bool runs_along_keys(Operand operand) const;
  /// Of a query or a key. It is zero where a guard fails.
  Value read(Operand operand, const Index& row, const Index& feature, int count,
             const Indices& guards = {}, DType dtype = DType::f32);
  /// A vector of one feature of the keys from `first` on, with zeros where a guard fails.
  Value read_keys(Operand operand, const Index& first, const Index& feature, const Indices& guards);
  /// A vector of features from `first` on, with zeros after `count` of them.
  Value read_features(Operand operand, const Index& row, const Index& first, int count);
  /// Asks for some features of a key, which need not exist, if they lie together at a known place.
  void prefetch(Operand operand, const Index& key, const Index& first, int64_t count);
  void copy_features(Operand operand, const Index& row, const ScratchArray& to);

  /// Visits a block's keys in whole vectors, by where each starts within it. The last has guards.
  using KeyVectorBody =
      std::function<Values(const Index& key, const Indices& guards, const Values& carried)>;
  Values for_key_vectors(const KeyBlock& block, Values initial, const KeyVectorBody& body);
  /// Turns a query's scores into logits, and fills their last vector with minus infinity.
  void modify_row(const Index& query, const KeyBlock& block, const ScratchArray& scores);

  /// Sums then start and end with their one block.
  bool has_one_block() const { return p.key_count().high() <= p.keys_per_block; }
  RunningSums allocate_sums(int64_t floats);
  void clear_sums(const RunningSums& sums, const Index& first, int64_t floats);
  /// sum = sum × rescale + more.
  void accumulate(const RunningSums& sums, const Index& element, Value rescale, Value more);

  /// The greater of two logits. A NaN may be lost here, since it reaches the denominator anyway.
  Value greater(Value running_max, Value logits);
  /// Normalises a query's sums, and runs the epilogue on them.
  void store(const Index& query, const ScratchArray& sums, Value denominator);

 private:
  Access access_to(Operand operand, const Index& row, const Index& feature) const;
  /// The keys that some query of a panel sees, as its first and its end.
  Values find_range(const Index& first_query, const Index& end_query);
  Index as_key(Value position) const;

  Builder& b_;
  Indices batch_point_;
  Index first_query_;
  Index query_count_;
  int64_t scratch_bytes_;
};

/// Many queries: they fill the vectors of register tiles.
void write_tiled_attention(AttentionTask& task);
/// The same in bf16, by AMX.
void write_amx_attention(AttentionTask& task);
/// A few queries, as in decoding: keys and values fill the vectors, and are read where they lie.
void write_decoding_attention(AttentionTask& task);

void write_attention(KernelWriter& writer, const Attention& attention);

}  // namespace ingot::cpu
