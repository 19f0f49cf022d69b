#include "aot/bundle/pools.h"

#include <xxhash.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "ingot.h"
#include "ingot_format.h"

namespace ingot {
namespace {

constexpr int gpu_alignment = 256;
constexpr size_t max_pools = INGOT_MAX_VARIANT_SECTIONS - INGOT_SLOT_CONSTANTS;
/// A pool is one GPU allocation, and OpenCL may limit those to a quarter of the device's memory.
constexpr int64_t comfortable_pool_bytes = int64_t{1} << 30;

struct Blob {
  const PackedConstant* constant;
  std::set<size_t> users;  // variants
  /// An image is a copy. If all of a pool is images, the device need not hold the pool as well.
  bool is_image = false;
};

/// Returns the distinct blobs, and fills in the number of each constant's.
std::vector<Blob> find_blobs(const Program& program, std::vector<std::vector<size_t>>& numbers) {
  std::map<int64_t, int> constants_of_size;
  for (const Variant& variant : program.variants) {
    for (const PackedConstant& constant : variant.constants) {
      ++constants_of_size[constant.byte_size()];
    }
  }
  std::vector<Blob> blobs;
  std::map<std::tuple<int64_t, uint64_t, uint64_t>, size_t> known;
  for (size_t user = 0; user < program.variants.size(); ++user) {
    numbers.emplace_back();
    for (const PackedConstant& constant : program.variants[user].constants) {
      const int64_t size = constant.byte_size();
      XXH128_hash_t hash{};
      if (constants_of_size[size] > 1) hash = XXH3_128bits(constant.pack().data, size);
      const auto [found, is_new] = known.try_emplace({size, hash.low64, hash.high64}, blobs.size());
      if (is_new) blobs.push_back({&constant, {}});
      blobs[found->second].users.insert(user);
      numbers.back().push_back(found->second);
    }
    for (const Image& image : program.variants[user].images) {
      if (image.constant) blobs[numbers.back()[*image.constant]].is_image = true;
    }
  }
  return blobs;
}

}  // namespace

ConstantLayout lay_out_constants(const Program& program) {
  std::vector<std::vector<size_t>> numbers;
  const std::vector<Blob> blobs = find_blobs(program, numbers);

  ConstantLayout layout;
  std::vector<PoolPlace> places;
  std::map<std::pair<std::set<size_t>, bool>, size_t> open_pools;
  for (const Blob& blob : blobs) {
    const int64_t size = blob.constant->byte_size();
    auto [open, is_new] = open_pools.try_emplace({blob.users, blob.is_image});
    if (is_new || layout.pools[open->second].bytes + size > comfortable_pool_bytes) {
      // Past the format's limit the last pool takes the rest, which is only less economical.
      if (layout.pools.size() < max_pools) layout.pools.emplace_back();
      open->second = layout.pools.size() - 1;
    }
    const bool on_gpu = std::ranges::any_of(
        blob.users, [&](size_t user) { return program.variants[user].target.is_gpu(); });
    const int alignment = on_gpu ? gpu_alignment : INGOT_ALIGNMENT;
    ConstantPool& pool = layout.pools[open->second];
    const int64_t offset = round_up(pool.bytes, alignment);
    pool.items.push_back({blob.constant, offset});
    pool.bytes = offset + size;
    places.push_back({static_cast<int>(open->second), offset});
  }
  for (const std::vector<size_t>& of_variant : numbers) {
    layout.placements.emplace_back();
    for (const size_t number : of_variant) layout.placements.back().push_back(places[number]);
  }
  return layout;
}

}  // namespace ingot
