// What emulated kernels and the emulated driver know of each other.
#pragma once

struct Index { unsigned x; };
struct Product { void (*add)(float*, const void*, const void*); float* totals; const void *left, *right; };

extern "C" {
extern Index threadIdx, blockIdx, gridDim;
extern char shared_memory[];

// Gives whether any thread of the block voted.
bool emulated_barrier(bool vote);
// Waits for the whole warp, and gives each lane's 32 bytes.
const char* emulated_exchange(const void* mine, int bytes);
void emulated_copy(void* to, const void* from);
void emulated_await(int pending);
void emulated_start_product(Product product);
void emulated_commit_products();
void emulated_await_products(int pending);
void emulated_await_launches();
void emulated_check_shared(const void* address, int bytes);
void* emulated_malloc(unsigned long bytes);
void emulated_free(void* pointer);
}
