// A kernel: structured SSA with explicit vectors and byte addresses. Its loops are final, and an
// emitter translates each instruction as it stands. A value is visible from its definition to the
// end of its block, nested blocks included.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/matrix_instruction.h"
#include "ir/scalar.h"

namespace ingot {

enum class AddressSpace : uint8_t { none, global, shared, image };

/// A scalar, a vector of any number of lanes, a pointer to bytes, or an image.
struct Type {
  DType element = DType::f32;
  int lanes = 1;
  AddressSpace space = AddressSpace::none;

  static Type pointer(AddressSpace space) { return {DType::u8, 1, space}; }
  bool is_pointer() const { return space != AddressSpace::none; }
  bool operator==(const Type&) const = default;
};

struct Value {
  int number = -1;
  bool operator==(const Value&) const = default;
  explicit operator bool() const { return number >= 0; }
};
using Values = std::vector<Value>;

/// The kinds of instruction. Each comment begins with the operands.
namespace instruction {

/// (): the same value in every lane.
struct Literal {
  Scalar value;
};

/// (): something that the launch supplies. Numbers are i32.
struct Builtin {
  enum class Kind : uint8_t {
    argument,    // the global pointer, or the image, of parameter `number`
    counter,     // the trip number of the enclosing repeat at depth `number`
    tile_begin,  // CPU: this call's range of tiles
    tile_end,
    scratch,  // CPU: a global pointer to this worker's scratch memory, aligned to 64 bytes
    block,    // GPU: the position in the grid, along axis `number`
    thread,   // GPU: the position in the block, along axis `number`
    shared,  // GPU: a pointer to the block's shared memory, aligned to 128 bytes; 1024 with `wgmma`
  };
  Kind kind;
  int number = 0;
};

/// (as the operation takes): lane by lane, over operands with equal lanes. A select may also have
/// one condition for all lanes, and may choose between pointers. A bitcast may change the number of
/// lanes. This is the machine's operation, not the graph's: only those for which `is_primitive`
/// holds occur; a division by zero, a shift by the width or more, and a conversion of a float that
/// does not fit give some value or trap (but PTX saturates, and gives 0 for a NaN); f16 and bf16
/// are only converted to and from f32; and floats have a minimum and a maximum only in f32 on sm_80
/// and later.
struct Compute {
  Op op;
  bool no_overflow = false;  // signed integer arithmetic that is known not to wrap
};

/// (values of one element type...): picks lanes from all the operands laid end to end. This is
/// broadcast, extract, join and permute.
struct Swizzle {
  std::vector<int> picks;
};

/// (pointer, signed bytes): another pointer, which may lie outside the buffer until it is read.
struct Advance {};

/// (pointer, mask?): consecutive elements. Lanes that are masked off touch no memory and give zero.
/// A mask has one lane, or as many as the result. A boolean in memory is a byte, true unless zero.
struct Load {
  int alignment;  // in bytes
};

/// (pointer, value, mask?)
struct Store {
  int alignment;
};

/// (image, i32 x, i32 y): a pixel's four channels as f32, or zeros outside the image. No kernel
/// both reads and writes one image, so this is pure.
struct ReadImage {};

/// (image, i32 x, i32 y, four f32): a whole pixel, inside the image.
struct WriteImage {};

/// (pointer): a hint, which never faults.
struct Prefetch {
  int cache_level;  // 1 or 2
};

/// (sums, A, B): one of the target's matrix instructions that is not elementwise. A and B hold the
/// row's elements, in vectors of any type. Gives the new sums.
struct Dot {
  MatrixInstruction row;
};

/// AMX's tile registers are not values: these four name them by number, and keep their order.
/// (): clears one.
struct AmxZero {
  int tile;
};

/// (pointer, i64 bytes from one row to the next): fills one.
struct AmxLoad {
  int tile;
};

/// (pointer, i64 bytes from one row to the next)
struct AmxStore {
  int tile;
};

/// (): one of the target's matrix instructions, on three of them.
struct AmxDot {
  MatrixInstruction row;
  int sums;
  int a;
  int b;
};

/// (pointer, 16 lanes of u8): for each lane, that one of the 256 bytes at the pointer.
struct LookUp {};

/// (i32 scalar): its even or its odd bytes, each sign-extended to 16 bits. For `Dot`.
struct WidenBytes {
  bool odd;
};

/// (i32 vector, the same): (a × b + 2^30) >> 31, saturated. One register wide, and only with
/// `CpuTraits::multiplies_high`.
struct MultiplyHigh {};

/// (begin, end, initial...): one block, whose arguments are the counter and the carried values, and
/// whose yields are their next values. It counts up by one, and may run no times.
struct Loop {};

/// (condition): two blocks, whose yields become the results.
struct Branch {};

/// (): waits for the threads of the block, and orders their accesses. A CPU only keeps the order.
struct Barrier {};

/// (i32 number from 1 to 15): the same among whole warps with that many threads between them. Those
/// that do not wait only count as having arrived. Within one warp it takes no number.
struct NamedBarrier {
  int threads;
  bool waits = true;
};

/// (32-bit scalar): the operand as the thread holds it whose lane in the warp is ours XOR `mask`.
struct ShuffleXor {
  int mask;
};

/// (shared pointer, global pointer, condition?): starts to copy 4, 8 or 16 aligned bytes, or zeros
/// if the condition fails.
struct AsyncCopy {
  int bytes;
};

/// (): closes a group of asynchronous copies.
struct AsyncCommit {};

/// (): waits until at most `pending` of this thread's groups are unfinished.
struct AsyncWait {
  int pending;
};

/// (shared pointer): `ldmatrix`. Gives one u32 for each of 1, 2 or 4 matrices of 8 × 8 f16 or bf16.
struct LoadMatrix {
  bool transpose;
};

/// (4 u32 of A, 2 u32 of B, 4 accumulators): `mma.sync`, m16n8k16 for f16 and bf16, m16n8k8 for
/// tf32 (given as f32) and m16n8k32 for bytes. Gives the 4 new accumulators.
struct Mma {
  DType left;
  DType right = left;  // only bytes may differ, in their sign
};

/// (u32, u32, u32): a × b + c, on the two f16 or bf16 in each word.
struct PairFma {
  DType operand;
};

/// (sums..., then A and B for each 32 bytes of k): `wgmma`. Four warps start to multiply 64 rows by
/// twice as many columns as there are sums, which lie as those of `Mma` do. A and B are shared
/// pointers. A's rows and B's columns are lines of 128 bytes, whose chunks of 16 are swizzled by
/// XOR with the line's number modulo 8. It gives the new sums, which nothing but another
/// `WarpgroupMma` or `AwaitWarpgroup` may take.
struct WarpgroupMma {
  Mma operands;                    // 16-bit floats, or bytes
  bool left_in_registers = false;  // A is 4 u32 as in `Mma`, which are in use until it has ended
  /// If set, each line of B holds 64 columns at one k, and the next 64 lie this many bytes on.
  int right_column_stride = 0;
  bool accumulates = true;  // otherwise the sums that it is given count for nothing
};

/// (values that a `WarpgroupMma` gave or takes): the same, once no more than `pending` of the
/// latest ones are unfinished.
struct AwaitWarpgroup {
  int pending = 0;
};

/// (): `setmaxnreg`. The four warps of a warpgroup give up registers, or take those of others.
struct SetRegisters {
  int count;
  bool grows;
};

/// (): lets `WarpgroupMma` see what this thread has put in shared memory, after the next barrier.
struct AsyncFence {};

/// (shared pointer, i32 count): makes 8 bytes an mbarrier in its phase 0, for use after the next
/// `Barrier`. Each phase lasts for that many arrivals.
struct MbarrierInit {};

/// (mbarrier): arrives, at once or when this thread's asynchronous copies so far have ended.
struct MbarrierArrive {
  bool after_copies = false;
};

/// (shared pointer, global pointer, mbarrier): has the copy engine (TMA) move a multiple of 16
/// aligned bytes, and then arrive at the mbarrier.
struct BulkCopy {
  int bytes;
};

/// (mbarrier, i32 parity): waits for the end of the phase whose number has that lowest bit.
struct MbarrierWait {};

/// (f32): `ex2.approx`, on NVIDIA's special function unit, within 2 units in the last place, and
/// zero in place of a subnormal number.
struct Exp2 {};

/// (f32): `rcp.approx`, likewise, within 1 unit.
struct Reciprocal {};

/// (): gives a GPU's clock, as a u64 of nanoseconds.
struct ReadClock {};

/// (global pointer, i32): adds across the device and gives the old value. It releases this block's
/// writes from before the last barrier, and acquires those that others have released.
struct AtomicAdd {};

/// (): programmatic dependent launch. Lets the kernels that follow start, or waits for the earlier
/// ones to finish.
struct LaunchDependents {};
struct AwaitPredecessors {};

}  // namespace instruction

using InstructionKind = std::variant<
    instruction::Literal, instruction::Builtin, instruction::Compute, instruction::Swizzle,
    instruction::Advance, instruction::Load, instruction::Store, instruction::Prefetch,
    instruction::Dot, instruction::LookUp, instruction::WidenBytes, instruction::MultiplyHigh,
    instruction::Loop, instruction::Branch, instruction::Barrier, instruction::ShuffleXor,
    instruction::AsyncCopy, instruction::AsyncCommit, instruction::AsyncWait,
    instruction::LoadMatrix, instruction::Mma, instruction::AtomicAdd,
    instruction::LaunchDependents, instruction::AwaitPredecessors, instruction::ReadImage,
    instruction::WriteImage, instruction::WarpgroupMma, instruction::AwaitWarpgroup,
    instruction::AsyncFence, instruction::MbarrierInit, instruction::BulkCopy,
    instruction::MbarrierWait, instruction::Exp2, instruction::NamedBarrier, instruction::PairFma,
    instruction::SetRegisters, instruction::MbarrierArrive, instruction::AmxZero,
    instruction::AmxLoad, instruction::AmxStore, instruction::AmxDot, instruction::Reciprocal,
    instruction::ReadClock>;

struct Block;

struct Instruction {
  InstructionKind kind;
  Values operands;
  Values results;
  std::vector<Block> blocks;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }
};

struct Block {
  Values arguments;
  std::vector<Instruction> instructions;
  Values yields;
};

/// A buffer that the kernel is given. No byte that is written through one parameter is touched
/// through another, except that on a microcontroller it may have been read before.
struct Parameter {
  bool reads = false;
  bool writes = false;
  bool is_image = false;
};

struct Kernel {
  std::string name;  // a C identifier
  std::vector<Parameter> parameters;
  int counters = 0;         // how many trip numbers it is given
  std::vector<Type> types;  // of each value
  Block body;

  int64_t tiles = 1;  // CPU: pieces of work that may run in any order, or at once
  int64_t scratch_bytes = 0;
  std::array<int64_t, 3> grid{1, 1, 1};  // GPU
  std::array<int64_t, 3> block{1, 1, 1};
  int64_t shared_bytes = 0;
  int resident_blocks = 0;  // if set, it may take all the registers that leave room for so many
  bool overlaps = false;    // it has an `AwaitPredecessors`, for programmatic dependent launch
  bool uses_amx = false;    // it has an `AmxDot`
  bool loose = false;       // f32 quotients and exponentials may be a few bits less accurate

  const Type& type(Value value) const { return types.at(value.number); }
};

/// Whether emitters know the operation; the others are expanded before they reach a kernel.
bool is_primitive(Op op);

/// Throws `Bug` unless every operand is visible and of a fitting type.
void verify(const Kernel& kernel);
/// All of a kernel but its name, so kernels with one text are interchangeable.
std::string to_string(const Kernel& kernel);

}  // namespace ingot
