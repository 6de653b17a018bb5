// The instructions that CUDA C has no spelling for. The tests' emulator has its own version of this file.

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

extern __shared__ __align__(128) char shared_memory[];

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
