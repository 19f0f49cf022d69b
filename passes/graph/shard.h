// Turns a model into the share of it that one of several devices computes. The device's number is a
// run-time length, so all devices run one program, and no data passes between them.
#pragma once

#include <map>
#include <string>

#include "ir/program.h"

namespace ingot {

/// `axes` gives the axis along which each named input is dealt out; every device gets all of the
/// others. `program` keeps the whole tensors' signatures, and gains what tells the loader to split
/// them. Throws `Error`, with the node's name, if a device would need another's data.
void shard(Model& model, Program& program, int devices, const std::map<std::string, int64_t>& axes);

}  // namespace ingot
