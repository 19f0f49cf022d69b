// Where a program's constants go. Equal bytes are stored once, in a pool of all the constants that
// the same variants use, so a variant loads or decompresses nothing that is only another's.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/program.h"

namespace ingot {

struct ConstantPool {
  struct Item {
    const PackedConstant* constant;
    int64_t offset;
  };
  std::vector<Item> items;  // by offset
  int64_t bytes = 0;
};

struct PoolPlace {
  int pool;
  int64_t offset;
};

struct ConstantLayout {
  std::vector<ConstantPool> pools;
  std::vector<std::vector<PoolPlace>> placements;  // of each constant of each variant
};

ConstantLayout lay_out_constants(const Program& program);

}  // namespace ingot
