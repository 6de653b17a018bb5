// What emulated kernels and the emulated driver know of each other.
#pragma once

struct Index { unsigned x; };

extern "C" {
extern Index threadIdx, blockIdx;
extern char shared_memory[];

// Gives whether any thread of the block voted.
bool emulated_barrier(bool vote);
// Waits for the whole warp, and gives each lane's 32 bytes.
const char* emulated_exchange(const void* mine, int bytes);
void emulated_copy(void* to, const void* from);
void emulated_await(int pending);
void emulated_check_shared(const void* address, int bytes);
void* emulated_malloc(unsigned long bytes);
void emulated_free(void* pointer);
}
