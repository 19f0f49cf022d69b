// What follows a layer's sums: its rescales, from one table of constants, and then whatever else
// was fused.
#pragma once

#include <vector>

#include "passes/schedule/micro/rescale.h"
#include "passes/schedule/writer/writer.h"

namespace ingot::micro {

/// The i32 lanes of a register: 4 with Helium, and otherwise 1.
int word_lanes(const Target& target);

/// About the cycles that an epilogue takes for one register of sums, and for loading the
/// constants that the registers of one channel share.
inline constexpr double epilogue_cycles = 7;
inline constexpr double constant_cycles = 7;

class Epilogue {
 public:
  /// A register holds neighbours along the last of the `channel_axes`.
  Epilogue(KernelWriter& writer, std::vector<int> channel_axes);

  /// Loads the constants for the register of channels that starts at `point`.
  void select_channels(const Indices& point);
  /// Finishes a register of those channels. Its lanes beyond the last channel are dropped. The sums
  /// may come shifted left by `zero_bits`.
  void store(Value sums, Indices point, int zero_bits = 0);

 private:
  /// One of a rescale's constants: a column of the table, or else one number for every channel.
  struct Field {
    int column = -1;
    int64_t number = 0;
    Value loaded;  // for the selected channels
  };
  struct Fields {
    Field bias, multiplier, addend, shift;
  };

  Field add_field(const Rescale& rescale, int64_t Rescale::Channel::* member, int64_t factor);
  void pack_table();
  Value value_of(const Field& field);
  Value in_register(const Field& field);
  Value apply(const Rescale& rescale, const Fields& fields, Value input, int zero_bits);

  KernelWriter& w_;
  Builder& b_;
  std::vector<int> channel_axes_;
  Dims channel_dims_;
  int lanes_;
  std::vector<Rescale> rescales_;
  std::vector<Fields> fields_;
  std::vector<Dims> columns_;
  Dims numbers_;  // that are loaded; they open the table
  Value table_;
};

}  // namespace ingot::micro
