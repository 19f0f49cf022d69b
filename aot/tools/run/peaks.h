// What this machine's processors can do at best, measured by loops that do nothing else.
#pragma once

#include <cstddef>
#include <memory>

namespace ingot {

struct Peaks {
  double gflops;           // f32 multiply-adds in registers, with the widest vectors that it has
  double cache_gb_per_s;   // reading 128 KiB a thread, again and again
  double memory_gb_per_s;  // reading far more than the caches hold
};

/// Takes about half a second.
Peaks measure_peaks(int threads, size_t memory_bytes = size_t{256} << 20);

/// Memory to measure with. Where the system grants huge pages, few loads wait for a translation.
std::shared_ptr<void> map_huge_pages(size_t bytes);

}  // namespace ingot
