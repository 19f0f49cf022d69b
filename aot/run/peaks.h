// What this machine's processors can do at best, measured by loops that do nothing else.
#pragma once

namespace ingot {

struct Peaks {
  double gflops;           // f32 multiply-adds in registers, with the widest vectors that it has
  double cache_gb_per_s;   // reading 128 KiB a thread, again and again
  double memory_gb_per_s;  // reading far more than the caches hold
};

/// Takes about half a second, and 256 MiB.
Peaks measure_peaks(int threads);

}  // namespace ingot
