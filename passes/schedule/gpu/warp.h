// The matrix instructions of a warp. On a target that only `expands` them, each thread ends up with
// the very registers that the instruction would give it, so the same schedule runs anywhere.
#pragma once

#include "passes/schedule/gpu/ring.h"

namespace ingot::gpu {

inline constexpr int warp_threads = 32;

/// Orders the accesses of a warp's threads. Every thread of the block must get here.
void synchronise_warp(KernelWriter& writer, Grid& grid);

/// Starts to copy a vector, or zeros if `present` is given and false. A target without asynchronous
/// copies finishes at once.
void copy_to_shared(KernelWriter& writer, Value to, Value from, Type type, Value present);

/// An f32, or its bits, as the u32 that `mma` takes for the nearest TF32.
Value round_for_tf32(Builder& b, Value word);

/// `ldmatrix` from a corner of a tile: the four words of a left fragment, or two right ones.
Values load_fragments(KernelWriter& writer, const Grid& grid, const SharedTile& tile,
                      const Index& outer, const Index& k, bool is_left);

/// The shared memory that `multiply_fragments` needs when a warp has a tile of m × n.
int64_t mma_scratch_bytes(const GpuTraits& gpu, int64_t threads, int m, int n);

/// An `mma` for each pair of a left fragment, of four words, and a right one, of two. Each pair has
/// four sums, and the right fragments vary fastest. Every thread of the block must get here.
/// Both operands may hold the fragments of several `steps` along k, one after another.
Values multiply_fragments(KernelWriter& writer, Grid& grid, instruction::Mma types,
                          const Values& left, const Values& right, Values sums, Value scratch,
                          int steps = 1);

}  // namespace ingot::gpu
