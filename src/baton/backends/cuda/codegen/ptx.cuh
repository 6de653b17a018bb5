// The instructions that CUDA C has no spelling for. The tests' emulator has its own version of this file.

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

extern __shared__ __align__(1024) char shared_memory[];

// No instruction, but the compiler cannot see through it. It takes a comparison of floats and a choice for a
// maximum or a minimum, and drops the second of two, though one may pass on a NaN or a -0 that the other replaces.

DEVICE float fenced(float x) {
  asm("" : "+f"(x));
  return x;
}

DEVICE double fenced(double x) {
  asm("" : "+d"(x));
  return x;
}

DEVICE float from_half(unsigned short h) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h));
  return f;
}

DEVICE unsigned short to_half(float f) {
  unsigned short h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f));
  return h;
}

// It is within two units in the last place, and gives 0 for a subnormal result.
DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE unsigned to_tf32(float f) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(f));  // One instruction, where the other takes two.
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(f));
#endif
  return bits;
}

DEVICE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// Sixteen bytes from global to shared memory. They have arrived after a `barrier` that waits for them.
// Unless `is_wanted`, they are zeros and nothing is read.
DEVICE void copy_async(void* to, const void* from, bool is_wanted = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(is_wanted ? 16 : 0) : "memory");
#else
  *(uint4*)to = is_wanted ? *(const uint4*)from : uint4{};
#endif
}

template <int pending> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;\ncp.async.wait_group %0;" :: "n"(pending) : "memory");
#endif
}

// Lane l gives row l % 8 of matrix l / 8, and gets word l % 4 of row l / 4 of each matrix.
DEVICE void load_matrices(unsigned (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row)) : "memory");
}

// The same, but lane l gets element l / 4 of rows 2 * (l % 4) and 2 * (l % 4) + 1.
DEVICE void load_transposed_matrices(unsigned (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row)) : "memory");
}

#define MMA(name, shape_and_types)                                                                        \
  DEVICE void name(float* c, const unsigned (&a)[4], const unsigned (&b)[2]) {                            \
    asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"     \
                 " {%0, %1, %2, %3};"                                                                     \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                     \
  }

MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32")
MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")

DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(__cvta_generic_to_global(address)));
}

// Programmatic dependent launch. The next kernel may be started once every block of this one has allowed it, and
// then waits for this one to end before it touches memory. So its start costs no time of its own.

DEVICE void allow_next_launch() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_earlier_launches() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// The address and the size are multiples of 16.
DEVICE void prefetch_to_l2(const void* start, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(__cvta_generic_to_global(start)), "r"(bytes));
}

// Products by a warpgroup, which is four warps (wgmma). They read shared memory, and go on while the threads do.

// What this thread has written to shared memory becomes visible to those products.
DEVICE void publish_to_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int columns, int pending> DEVICE void await_products(float* totals) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
  // The compiler believes that each product was complete at once. It must not move a use of a total across the wait.
#pragma unroll
  for (int i = 0; i < columns / 2; ++i) asm volatile("" : "+f"(totals[i]) :: "memory");
}

// A tile's address, the bytes from one panel of 64 columns to the next if it is transposed, the 1,024 bytes from
// each group of eight rows to the next, and its 128-byte swizzle.
DEVICE unsigned long long descriptor(const void* tile, unsigned long long panel) {
  return shared_address(tile) >> 4 & 0x3FFF | (panel ? panel >> 4 : 1) << 16 | 1024ull >> 4 << 32 | 1ull << 62;
}

// The instruction names each of a thread's totals, of which there are half as many as columns. After them come
// the two flags that say which tiles are transposed.
#define NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define NAMES_32 NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_64 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_96 NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define NAMES_128 NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define NAMES_192 NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
  "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define NAMES_256 NAMES_192 ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, " \
  "%128, %129"
#define AFTER_16 "%10, %11"
#define AFTER_32 "%18, %19"
#define AFTER_64 "%34, %35"
#define AFTER_96 "%50, %51"
#define AFTER_128 "%66, %67"
#define AFTER_192 "%98, %99"
#define AFTER_256 "%130, %131"
#define TOTALS_16(c) "+f"((c)[0]), "+f"((c)[1]), "+f"((c)[2]), "+f"((c)[3]), "+f"((c)[4]), "+f"((c)[5]), "+f"((c)[6]), "+f"((c)[7])
#define TOTALS_32(c) TOTALS_16(c), TOTALS_16(c + 8)
#define TOTALS_64(c) TOTALS_32(c), TOTALS_32(c + 16)
#define TOTALS_96(c) TOTALS_64(c), TOTALS_32(c + 32)
#define TOTALS_128(c) TOTALS_64(c), TOTALS_64(c + 32)
#define TOTALS_192(c) TOTALS_128(c), TOTALS_64(c + 64)
#define TOTALS_256(c) TOTALS_128(c), TOTALS_128(c + 64)

#define WGMMA_OF(type, n)                                                                                          \
  if constexpr (columns == n)                                                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #type "." #type " {" NAMES_##n "}, %0, %1,"     \
                 " 1, 1, 1, " AFTER_##n ";"                                                                        \
                 : "+l"(a), "+l"(b), TOTALS_##n(totals) : "n"(int(left_panel > 0)), "n"(int(right_panel > 0))      \
                 : "memory");

// Start to add the product of 64 rows by `columns` rows, each of 16 terms. A tile is transposed if its panel is not 0.
#define WGMMA(type)                                                                                                \
  template <int columns, int left_panel, int right_panel>                                                          \
  DEVICE void multiply_tiles_##type(float* totals, const void* left, const void* right) {                          \
    unsigned long long a = descriptor(left, left_panel), b = descriptor(right, right_panel);                       \
    WGMMA_OF(type, 16) WGMMA_OF(type, 32) WGMMA_OF(type, 64) WGMMA_OF(type, 96)                                    \
    WGMMA_OF(type, 128) WGMMA_OF(type, 192) WGMMA_OF(type, 256)                                                    \
  }

WGMMA(f16)
WGMMA(bf16)
