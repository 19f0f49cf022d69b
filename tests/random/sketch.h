// A case in the making: a graph that grows, and seeded data for its inputs and constants. The same
// seed gives the same numbers everywhere.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "aot/import/ops/random.h"
#include "aot/import/ops/sizes.h"
#include "tests/random/case.h"

namespace ingot::testing {

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t next();
  /// Both bounds are inclusive.
  int64_t between(int64_t low, int64_t high);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  /// An extent of at most `limit`: often odd or prime, or on either side of a tile's size.
  int64_t extent(int64_t limit);

  template <class Item>
  Item among(std::initializer_list<Item> items) {
    return items.begin()[next() % items.size()];
  }

 private:
  uint64_t state_;
};

/// A value, and whether every back end must give it to the bit. Only such values may feed an
/// operation that jumps, such as a comparison: elsewhere a rounding error could decide the result.
struct Tracked {
  ops::Value value;
  bool exact = false;
};

class Sketch {
 public:
  /// Changes the row-major values that were drawn for an input.
  using Pattern = std::function<void(Dice& dice, const Dims& shape, std::vector<double>& values)>;

  /// `dtype` is that of the graph's real numbers.
  Sketch(uint64_t seed, DType dtype, Precision precision);
  Sketch(const Sketch&) = delete;  // values point into the graph

  Dice dice;

  Graph& graph() { return model_.entries[0].graph; }
  DType dtype() const { return dtype_; }
  ops::Sizes& sizes() { return sizes_; }
  ops::RandomSource& random() { return random_; }

  Index add_symbol(int64_t low, int64_t high);
  /// Real numbers within ±2, before the pattern is applied.
  ops::Value input(const Shape& shape, Pattern pattern = {});
  ops::Value integer_input(DType dtype, const Shape& shape, int64_t low, int64_t high);
  /// Real numbers of a size that keeps a sum of `fan_in` products near the size of its operands.
  ops::Value weights(const Dims& shape, int64_t fan_in = 1);
  ops::Value integers(DType dtype, const Dims& shape, int64_t low, int64_t high);

  void output(const Tracked& result);
  /// The value that `keep` was given in the call before.
  ops::Value state(const Shape& shape);
  void keep(ops::Value state, ops::Value next);

  /// One call for each list of the symbols' values.
  Case finish(std::string name, const std::vector<std::vector<int64_t>>& symbols);

 private:
  struct Source {
    NodeId node;
    double low;
    double high;
    Pattern pattern;
  };

  bool is_half() const { return dtype_ != DType::f32 || precision_ != Precision::exact; }
  ops::Value add_input(DType dtype, const Shape& shape, double low, double high,
                       Pattern pattern = {});
  Tensor draw(DType dtype, const Dims& shape, double low, double high, const Pattern& pattern = {});
  Rounding rounding() const;

  DType dtype_;
  Precision precision_;
  Model model_{{{.name = "main"}}};
  SizeLimits no_limits_;
  ops::SizeLedger ledger_{no_limits_};
  ops::Folder folder_{graph()};
  ops::Sizes sizes_{graph(), folder_, ledger_};
  ops::RandomSource random_{graph()};
  std::vector<Source> sources_;
  std::vector<double> tolerances_;
};

}  // namespace ingot::testing
