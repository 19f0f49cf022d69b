#include "aot/bundle/packing.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "ir/walk.h"

namespace ingot {
namespace {

constexpr int64_t piece_elements = int64_t{1} << 19;
/// Less than this does not repay a thread.
constexpr int64_t least_threaded_bytes = int64_t{64} << 10;

/// Consecutive parts of a constant: runs along one axis, with all of the later axes.
std::vector<PackedConstant> pieces_of(const PackedConstant& whole) {
  const Dims& shape = whole.shape;
  if (whole.transform || element_count(shape) <= piece_elements) return {whole};
  const Dims strides = row_major_strides(shape);
  size_t split = 0;
  while (strides[split] > piece_elements) ++split;
  const int64_t run = piece_elements / strides[split];
  const auto outer = std::span(shape).first(split);

  std::vector<PackedConstant> pieces;
  for (int64_t position = 0; position < element_count(outer); ++position) {
    for (int64_t first = 0; first < shape[split]; first += run) {
      Dims part(shape.begin() + std::ssize(outer), shape.end());
      part[0] = std::min(run, shape[split] - first);
      Indices point = unflatten(position, outer);
      std::ranges::copy(axes(to_shape(part)), std::back_inserter(point));
      point[split] = point[split] + first;
      pieces.push_back({whole.source, part, whole.access.at(point), whole.dtype});
    }
  }
  return pieces;
}

std::string_view bytes_of(const Tensor& dense) {
  return {reinterpret_cast<const char*>(dense.data), static_cast<size_t>(dense.byte_size())};
}

std::string to_string(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// The first bytes of a constant that has no transform.
std::string head_of(const PackedConstant& constant) {
  constexpr int64_t head_bytes = 256;
  const int64_t count = std::min(constant.byte_size(), head_bytes) / bytes(constant.dtype);
  if (count == 0) return {};
  TensorBuffer head(constant.source.dtype, {count});
  Reader(constant.source, constant.shape, constant.access.at(axes(to_shape(constant.shape))))
      .read(head.data(), count);
  return std::string(bytes_of(convert(head.tensor(), constant.dtype)));
}

/// Equal for the same view of equal data, which each entry point has mapped for itself. There is
/// none where reading that data would be more work than packing it.
std::optional<std::string> recipe_of(const PackedConstant& constant) {
  const Tensor& source = constant.source;
  const int64_t count = element_count(constant.shape);
  if (constant.transform || count == 0 || source.size() == 0) return {};
  const Access flat = constant.access.at(unflatten(axis(0, count), constant.shape));
  const Index read = address(flat, source.strides);
  const Index stored = address({axes(to_shape(source.shape))}, source.strides);
  const int64_t first = std::max(read.low(), stored.low());
  const int64_t length = std::min(read.high(), stored.high()) + 1 - first;
  if (length <= 0 || length > 4 * count) return {};
  const int size = bytes(source.dtype);
  return fmt::format("{} {} {} {} {} {}", to_string(source.dtype), to_string(constant.dtype),
                     to_string(read - first), to_string(flat.guards), flat.fill.bits,
                     to_string(XXH3_128bits(source.data + (first * size), length * size)));
}

/// The numbers of the constants, in sets outside which none has an equal.
std::vector<std::vector<size_t>> sort_by_appearance(const Constants& constants) {
  std::set<int64_t> transformed_sizes;
  for (const PackedConstant* constant : constants) {
    if (constant->transform) transformed_sizes.insert(constant->byte_size());
  }
  std::map<std::pair<int64_t, std::string>, std::vector<size_t>> alike;
  for (size_t i = 0; i < constants.size(); ++i) {
    const int64_t size = constants[i]->byte_size();
    alike[{size, transformed_sizes.contains(size) ? "" : head_of(*constants[i])}].push_back(i);
  }
  std::vector<std::vector<size_t>> sets;
  for (auto& [appearance, numbers] : alike) sets.push_back(std::move(numbers));
  return sets;
}

std::vector<std::string> hashes_of(const Constants& constants) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  std::vector<std::string> hashes(constants.size());
  pack_in_pieces(constants, [&](size_t number, int64_t offset, std::string_view bytes) {
    if (offset == 0) XXH3_128bits_reset(state.get());
    XXH3_128bits_update(state.get(), bytes.data(), bytes.size());
    hashes[number] = to_string(XXH3_128bits_digest(state.get()));
  });
  return hashes;
}

}  // namespace

void pack_in_pieces(const Constants& constants, const PieceTaker& take) {
  struct Pending {
    size_t number;
    int64_t offset;
    bool has_thread;
    std::future<Tensor> packed;
  };
  std::deque<Pending> queue;
  unsigned threads = 0;
  const auto take_first = [&] {
    Pending& first = queue.front();
    take(first.number, first.offset, bytes_of(first.packed.get()));
    threads -= first.has_thread ? 1 : 0;
    queue.pop_front();
  };
  const unsigned cores = std::thread::hardware_concurrency();
  for (size_t number = 0; number < constants.size(); ++number) {
    int64_t offset = 0;
    for (const PackedConstant& piece : pieces_of(*constants[number])) {
      while (threads > cores) take_first();
      const bool has_thread = piece.byte_size() >= least_threaded_bytes;
      const std::launch policy = has_thread ? std::launch::async : std::launch::deferred;
      queue.push_back(
          {number, offset, has_thread, std::async(policy, &PackedConstant::pack, piece)});
      threads += has_thread ? 1 : 0;
      offset += piece.byte_size();
    }
  }
  while (!queue.empty()) take_first();
}

std::vector<size_t> find_first_equals(const Constants& constants) {
  std::vector<size_t> firsts(constants.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  std::vector<size_t> undecided;
  for (const std::vector<size_t>& alike : sort_by_appearance(constants)) {
    if (alike.size() == 1) continue;
    std::map<std::string, size_t> by_recipe;
    std::vector<size_t> different;
    for (const size_t i : alike) {
      if (const auto recipe = recipe_of(*constants[i]))
        firsts[i] = by_recipe.try_emplace(*recipe, i).first->second;
      if (firsts[i] == i) different.push_back(i);
    }
    if (different.size() > 1) std::ranges::copy(different, std::back_inserter(undecided));
  }

  Constants to_pack;
  for (const size_t i : undecided) to_pack.push_back(constants[i]);
  std::map<std::string, size_t> by_hash;
  for (auto i = undecided.begin(); const std::string& hash : hashes_of(to_pack)) {
    firsts[*i] = by_hash.try_emplace(hash, *i).first->second;
    ++i;
  }
  for (size_t& first : firsts) first = firsts[first];
  return firsts;
}

}  // namespace ingot
