// The heap that kernels call `malloc` on. It is small, and what a kernel does not free stays taken.

#include <cstdlib>
#include <cstring>
#include <map>

#include "heap.h"
#include "threads.h"

size_t heap_limit = 8 << 20, heap_in_use;
bool is_heap_fixed;

static std::map<void*, size_t> sizes;

void* emulated_malloc(size_t bytes) {
  is_heap_fixed = true;
  if (bytes > heap_limit || heap_in_use + bytes > heap_limit) return nullptr;
  void* pointer = memset(malloc(bytes), 0xFF, bytes);
  heap_in_use += sizes[pointer] = bytes;
  return pointer;
}

void emulated_free(void* pointer) {
  if (!pointer) return;
  if (!sizes.count(pointer)) __builtin_trap();
  heap_in_use -= sizes[pointer];
  sizes.erase(pointer), free(pointer);
}
