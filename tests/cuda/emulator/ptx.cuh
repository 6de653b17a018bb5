// CUDA's built-in names and the instructions of Baton's ptx.cuh, in plain C++, from the PTX manual's definitions.

#include "threads.h"

#define DEVICE static inline
#define METHOD inline
#define KERNEL(threads) static void
#define __shared__ static
#define __syncthreads() emulated_barrier(false)
#define __syncthreads_or emulated_barrier
#define __popcll __builtin_popcountll
#define memcpy __builtin_memcpy
#define malloc emulated_malloc
#define free emulated_free

template <class Float> DEVICE Float fenced(Float x) { return x; }

template <class To, class From> DEVICE To bits_as(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

// CUDA rounds these correctly, as the host's libm does. They are declared here because parsing <cmath> would
// take longer than the kernels do.
#define ONE(name) double name(double) noexcept; float name##f(float) noexcept;
#define TWO(name) double name(double, double) noexcept; float name##f(float, float) noexcept;
extern "C" {
ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(round) ONE(sqrt) ONE(fabs)
TWO(fmod) TWO(fmin) TWO(fmax) TWO(copysign)
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
}

// CUDA's other functions may be off by a unit in the last place or more, even where the true result is a whole
// number. Here they always are, towards zero, which truncation shows. The special values 0, 1, infinity and NaN stay.
template <class Bits, class Float> DEVICE Float spoiled(Float x) {
  const bool is_special = x == 0 || x == 1 || x == -1 || x - x != 0;
  return is_special ? x : bits_as<Float>(bits_as<Bits>(x) - 1);
}

#define INEXACT(name)                                                                                              \
  template <class... T> DEVICE double name(T... x) { return spoiled<long long>(__builtin_##name(x...)); }          \
  template <class... T> DEVICE float name##f(T... x) { return spoiled<int>(__builtin_##name##f(x...)); }
INEXACT(exp) INEXACT(exp2) INEXACT(expm1) INEXACT(log) INEXACT(log1p) INEXACT(log2) INEXACT(log10) INEXACT(pow)
INEXACT(sin) INEXACT(cos) INEXACT(tan) INEXACT(asin) INEXACT(acos) INEXACT(atan) INEXACT(atan2)
INEXACT(sinh) INEXACT(cosh) INEXACT(tanh) INEXACT(asinh) INEXACT(acosh) INEXACT(atanh)
INEXACT(erf) INEXACT(erfc) INEXACT(cbrt) INEXACT(hypot) INEXACT(lgamma) INEXACT(tgamma)

DEVICE float from_half(unsigned short h) { return bits_as<_Float16>(h); }
DEVICE unsigned short to_half(float f) { return bits_as<unsigned short>(_Float16(f)); }
DEVICE float approximate_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
DEVICE unsigned to_tf32(float f) { return f != f ? 0x7FFFE000 : (bits_as<unsigned>(f) + 0x1000) & ~0x1FFFu; }

DEVICE unsigned long long atomicCAS(unsigned long long* place, unsigned long long old, unsigned long long value) {
  return __sync_val_compare_and_swap(place, old, value);
}

template <class T> DEVICE T of_lane(const char* all, int lane, int position = 0) {
  T result;
  memcpy(&result, all + 32 * lane + position * sizeof(T), sizeof(T));
  return result;
}

template <class T> DEVICE T __shfl_sync(unsigned, T x, int lane) {
  return of_lane<T>(emulated_exchange(&x, sizeof x), lane % 32);
}

DEVICE void copy_async(void* to, const void* from, bool is_wanted = true) {
  alignas(16) static const char zeros[16] = {};
  emulated_copy(to, is_wanted || (unsigned long)from % 16 ? from : zeros);
}

template <int pending> DEVICE void await_copies() { emulated_await(pending); }

DEVICE void load_matrices(unsigned (&words)[4], const void* row) {
  emulated_check_shared(row, 16);
  const char* rows = emulated_exchange(&row, sizeof row);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) words[i] = of_lane<const unsigned*>(rows, 8 * i + lane / 4)[lane % 4];
}

DEVICE void load_transposed_matrices(unsigned (&words)[4], const void* row) {
  emulated_check_shared(row, 16);
  const char* rows = emulated_exchange(&row, sizeof row);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    auto half = [&](int j) { return unsigned(of_lane<const unsigned short*>(rows, 8 * i + lane % 4 * 2 + j)[lane / 4]); };
    words[i] = half(0) | half(1) << 16;
  }
}

// The manual leaves the rounding of a tensor core's sum open. Towards zero is the way in which errors pile up.
DEVICE float truncated(double x) {
  const float nearest = x;
  return fabs(nearest) > fabs(x) && nearest - nearest == 0 ? bits_as<float>(bits_as<int>(nearest) - 1) : nearest;
}

// With g = lane / 4 and t = lane % 4, in words: a[0..3] are (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4);
// b[0..1] are (t, g) and (t + 4, g); and c[0..3] are (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
DEVICE void mma(float* c, const unsigned (&a)[4], const unsigned (&b)[2], double (*product)(unsigned, unsigned)) {
  const unsigned mine[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const unsigned* all = (const unsigned*)emulated_exchange(mine, sizeof mine);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    const int column = 2 * t + i % 2;
    double total = c[i];
    for (int k = 0; k < 8; ++k)
      total += product(all[8 * (4 * g + k % 4) + i / 2 + k / 4 * 2], all[8 * (4 * column + k % 4) + 4 + k / 4]);
    c[i] = truncated(total);
  }
}

DEVICE double of_f16(unsigned a, unsigned b) { return from_half(a) * from_half(b) + from_half(a >> 16) * from_half(b >> 16); }
DEVICE double of_tf32(unsigned a, unsigned b) { return bits_as<float>(a & ~0x1FFFu) * bits_as<float>(b & ~0x1FFFu); }
DEVICE double of_bf16(unsigned a, unsigned b) { return of_tf32(a << 16, b << 16) + of_tf32(a & ~0xFFFFu, b & ~0xFFFFu); }

#define MMA(type) \
  DEVICE void mma_##type(float* c, const unsigned (&a)[4], const unsigned (&b)[2]) { mma(c, a, b, of_##type); }
MMA(f16) MMA(bf16) MMA(tf32)

DEVICE void prefetch_line(const void*) {}

// Launches never overlap here. The driver only checks that a kernel which could have started early does wait.

DEVICE void allow_next_launch() {}
DEVICE void await_earlier_launches() { emulated_await_launches(); }

DEVICE void prefetch_to_l2(const void* start, unsigned bytes) {
  if (((unsigned long)start | bytes) % 16 || !bytes) __builtin_trap();
  ((const volatile char*)start)[0], ((const volatile char*)start)[bytes - 1];
}

// A warpgroup's product reads shared memory only when it is waited for, so a slot that is reused too soon shows.

DEVICE void publish_to_warpgroups() {}
DEVICE void begin_products() {}
DEVICE void commit_products() { emulated_commit_products(); }
template <int columns, int pending> DEVICE void await_products(float*) { emulated_await_products(pending); }

// The 128-byte swizzle takes bits 4 to 6 of an address, exclusive-or bits 7 to 9. A transposed tile has a line for
// each term, and its rows in panels of 64.
DEVICE unsigned tile_word(const void* tile, int panel, int row, int word) {
  auto element = [&](int k) {
    const unsigned long address = (unsigned long)tile + (panel ? row / 64 * panel + k * 128 + row % 64 * 2 : row * 128 + k * 2);
    return unsigned(*(const unsigned short*)(address ^ (address >> 3 & 0x70)));
  };
  return element(2 * word) | element(2 * word + 1) << 16;
}

// Each warp has 16 of the rows, and each four totals lie as they do for `mma`, 8 columns after the four before.
template <int columns, int left_panel, int right_panel, double (*product)(unsigned, unsigned)>
DEVICE void wgmma(float* totals, const void* left, const void* right) {
  for (int i = 0; i < columns / 2; ++i) {
    const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
    const int column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    double total = totals[i];
    for (int k = 0; k < 8; ++k) total += product(tile_word(left, left_panel, row, k), tile_word(right, right_panel, column, k));
    totals[i] = truncated(total);
  }
}

#define WGMMA(type)                                                                                                \
  template <int columns, int left_panel, int right_panel>                                                          \
  DEVICE void multiply_tiles_##type(float* totals, const void* left, const void* right) {                          \
    emulated_check_shared(left, 32), emulated_check_shared(right, 32);                                             \
    if (((unsigned long)left | (unsigned long)right) % 1024 >= 128) __builtin_trap();                              \
    emulated_start_product({wgmma<columns, left_panel, right_panel, of_##type>, totals, left, right});             \
  }
WGMMA(f16) WGMMA(bf16)

// The driver calls a kernel on an array of its arguments, each in 8 bytes.
template <int... i> struct Positions {};

template <class... Params, int... i>
DEVICE void call(void (*kernel)(Params...), const long long* words, Positions<i...>) {
  kernel(bits_as<Params>(words[i])...);
}

template <class... Params> DEVICE int run(void (*kernel)(Params...), const long long* words) {
  if (words) call(kernel, words, Positions<__integer_pack(int(sizeof...(Params)))...>());
  return sizeof...(Params);
}

#define EXPORT(name) extern "C" int run_##name(const long long* words) { return run(name, words); }
