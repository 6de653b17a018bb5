// What every kernel includes. Wherever C++ leaves a result undefined, this defines it.

#include "ptx.cuh"

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef u16 f16;
typedef u16 bf16;
typedef float f32;
typedef double f64;

template <class To, class From> DEVICE To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof x);
  return result;
}

// Integers wrap.

template <class T> DEVICE constexpr bool is_signed() { return T(-1) < T(0); }
template <class T> DEVICE T add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> DEVICE T sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> DEVICE T mul(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> DEVICE T neg(T a) { return sub(T(0), a); }
template <class T> DEVICE T magnitude(T a) { return is_signed<T>() && i64(a) < 0 ? neg(a) : a; }
template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return a < b ? b : a; }
template <class T> DEVICE bool is_unsafe(T divisor) { return divisor == 0 || (is_signed<T>() && divisor == T(-1)); }
template <class T> DEVICE T truncdiv(T a, T b) { return is_unsafe(b) ? mul(a, b) : T(a / b); }
template <class T> DEVICE T truncmod(T a, T b) { return is_unsafe(b) ? T(0) : T(a % b); }
template <class T> DEVICE T shl(T a, T b) { return u64(b) < 8 * sizeof a ? T(u64(a) << b) : T(0); }
template <class T> DEVICE T popcount(T a) { return T(__popcll(u64(a) << (64 - 8 * sizeof a))); }

template <class T> DEVICE T shr(T a, T b) {
  return u64(b) < 8 * sizeof a ? T(a >> b) : T(is_signed<T>() ? i64(a) >> 63 : 0);
}

template <class T, class Float> DEVICE T saturate(Float x) {
  constexpr u64 highest = ~0ull >> (64 - 8 * sizeof(T) + is_signed<T>());
  constexpr T lowest = is_signed<T>() ? T(~highest) : T(0);
  return x != x ? T(0) : x >= Float(highest) ? T(highest) : x <= Float(lowest) ? lowest : T(x);
}

#include "maths.cuh"

// Indices round down. Where the signs are known, the code divides unsigned numbers instead.

template <class T> DEVICE bool overshoots(T a, T b) { return truncmod(a, b) != 0 && (a < 0) != (b < 0); }
template <class T> DEVICE T floordiv(T a, T b) { return truncdiv(a, b) - overshoots(a, b); }
template <class T> DEVICE T floormod(T a, T b) { return truncmod(a, b) + (overshoots(a, b) ? b : 0); }

// Neighbouring elements, moved by as few instructions as their alignment allows.

template <class T, int count> struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  T lane[count];
};

// Threads.

template <int pending, bool has_warpgroups = false> DEVICE void barrier() {
  await_copies<pending>();
  if (has_warpgroups) publish_to_warpgroups();
  __syncthreads();
}

// Also tells every thread whether any has failed, so that they all leave together.
template <int pending, bool has_warpgroups = false> DEVICE bool barrier(bool has_failed) {
  await_copies<pending>();
  if (has_warpgroups) publish_to_warpgroups();
  return __syncthreads_or(has_failed);
}

template <class T> DEVICE T shuffle(T x, int lane) { return T(__shfl_sync(~0u, +x, lane)); }

// How a launch that may overlap the one before it begins. While it waits, its blocks ask for the `bytes` of weights
// that a later launch will read, so that those come from the L2 cache.
DEVICE void begin_early(const char* weights, i64 bytes) {
  constexpr u32 piece = 4096;
  const u64 start = (u64(threadIdx.x) * gridDim.x + blockIdx.x) * piece;
  if (start < bytes) prefetch_to_l2(weights + start, lesser<u32>(bytes - start, piece));
  await_earlier_launches();
  allow_next_launch();
}

// In a tile that warpgroups read, each row has 128 bytes, and its 16-byte pieces are exchanged by the row's number.
// So a column of them lies in different banks.
template <class T> DEVICE i32 swizzled(i32 position) { return position ^ (position >> 3 & 7 * 16 / i32(sizeof(T))); }

// For a weight that is about to be rounded to 16 bits.
DEVICE void quick_exp(f32* x) { *x = approximate_exp2(*x * 1.44269504f); }

// A fragment is an array of elements, which the instructions see as 32-bit words.

DEVICE u32 word(const u16* fragment, int i) { return fragment[2 * i] | u32(fragment[2 * i + 1]) << 16; }
DEVICE u32 word(const f32* fragment, int i) { return to_tf32(fragment[i]); }
DEVICE void set_word(f32* fragment, int i, u32 bits) { fragment[i] = bitcast<f32>(bits); }

DEVICE void set_word(u16* fragment, int i, u32 bits) {
  fragment[2 * i] = u16(bits);
  fragment[2 * i + 1] = u16(bits >> 16);
}

template <class T> DEVICE void load_fragment(T* fragment, const T* row) {
  u32 words[4];
  load_matrices(words, row);
#pragma unroll
  for (int i = 0; i < 4; ++i) set_word(fragment, i, words[i]);
}

DEVICE void load_transposed_fragment(u16* fragment, const u16* row) {
  u32 words[4];
  load_transposed_matrices(words, row);
#pragma unroll
  for (int i = 0; i < 4; ++i) set_word(fragment, i, words[i]);
}

#define MULTIPLY(type, T)                                                                                 \
  DEVICE void multiply_##type(f32* totals, const T* left, const T* right) {                               \
    const u32 a[4] = {word(left, 0), word(left, 1), word(left, 2), word(left, 3)};                        \
    const u32 b[2] = {word(right, 0), word(right, 1)};                                                    \
    mma_##type(totals, a, b);                                                                             \
  }

MULTIPLY(f16, f16)
MULTIPLY(bf16, bf16)
MULTIPLY(tf32, f32)

// A thread whose check fails reports it and skips to the next barrier. A trap would lose the device to the whole process.

struct Fault {
  u64 step, site, value, limit;
};

DEVICE void report(Fault* fault, i64 step, i64 site, i64 value, i64 limit) {
  if (atomicCAS(&fault->site, 0ull, u64(site)) == 0) fault->step = step, fault->value = value, fault->limit = limit;
}

DEVICE bool has_failed(const volatile Fault* fault) { return fault->site != 0; }

// For a temporary whose size depends on data, so that the arena has no place for it.

DEVICE void* allocate_for_block(i64 bytes) {
  __shared__ void* pointer;
  __syncthreads();
  if (threadIdx.x == 0) pointer = malloc(bytes);
  __syncthreads();
  return pointer;
}

// Each frees its memory however its scope is left, so a failed check leaks nothing. A block's threads all leave together.

struct OwnedByThread {
  void* pointer;
  METHOD ~OwnedByThread() { free(pointer); }
};

struct OwnedByBlock {
  void* pointer;
  METHOD ~OwnedByBlock() {
    __syncthreads();
    if (threadIdx.x == 0) free(pointer);
  }
};
