// What the experiments need of a GPU. A back end supplies the kernels' text and the driver calls.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "aot/tools/probe/findings.h"

namespace ingot::probe {

/// Every kernel takes an input, an output of one word a thread, `trips` and an `argument`. Its
/// result depends on all of its work, and not on the size of a block. But for a chase, the input
/// and the output are floats.
struct Routine {
  enum class Kind : uint8_t {
    /// Starts at the index `argument`, and replaces it by the input's word there, once a trip.
    chase,
    /// The input is a square of four-float pixels, whose side is `argument` + 1, a power of two.
    /// Eight threads walk along each row, wrapping round, and sum `reads_per_trip` pixels a trip.
    read_buffer,
    read_image,
    read_local,  // from the block's copy of a square of `small_side`
    /// Keeps `values` sums, which start at the input's word for its lane of 32, plus 0, 1, 2 and so
    /// on. `rounds` times a trip, each is multiplied by word 0 and gains word 1. Gives their total.
    multiply_add,
    /// The same, but threads whose number has the bit `argument` do so in a loop of their own, with
    /// the two words swapped.
    diverge,
  };

  Kind kind;
  int values = 0;

  /// Enough that the loop's own instructions hardly count.
  int rounds() const { return (127 + values) / values; }
  auto operator<=>(const Routine&) const = default;
};

inline constexpr int reads_per_trip = 4;
inline constexpr int small_side = 8;
inline constexpr uint32_t block_threads = 128;
inline constexpr uint32_t most_threads = 1 << 20;

struct Launch {
  Routine routine;
  uint32_t threads;  // 1, or a multiple of `block_threads`
  uint32_t trips;
  uint32_t argument = 0;
};

class Gpu {
 public:
  /// What the driver says. A size that it does not tell is 0.
  struct Description {
    std::string name;
    std::string base;
    std::vector<Setting> launch_limits;
    bool is_gpu = true;
    int64_t compute_units = 0;
    int64_t shared_bytes = 0;
    bool has_local_memory = true;  // or else shared memory is ordinary memory
    int64_t buffer_bytes = 0;      // the most to ask for
    int64_t image_side = 0;        // 0 without images
    int64_t l2_bytes = 0;
    int64_t line_bytes = 0;
    int64_t warp_size = 0;
  };

  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  /// Each replaces the input.
  virtual void set_buffer(std::span<const uint32_t> words) = 0;
  virtual void set_image(std::span<const uint32_t> words, size_t side) = 0;
  /// Gives nanoseconds by the device's clock. A routine is compiled when it is first run.
  virtual double run(const Launch& launch) = 0;
  virtual uint32_t output(uint32_t thread) = 0;

  Description description;
};

/// `wanted` is as `--device` takes it. Both throw `NoDevice` if nothing matches.
std::unique_ptr<Gpu> open_opencl(const std::string& wanted);
std::unique_ptr<Gpu> open_cuda(const std::string& wanted);

/// Each holds one kernel, named "probe".
std::string opencl_source(const Routine& routine);
std::string ptx_source(const Routine& routine);

/// Runs a launch on an input of ones, and throws `Error` unless it did all of its work.
double run_on_ones(Gpu& gpu, const Launch& launch);

Findings probe_gpu(const Request& request, Gpu& gpu);

}  // namespace ingot::probe
