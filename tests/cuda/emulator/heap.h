#pragma once

#include <cstddef>

extern "C" {
extern size_t heap_limit, heap_in_use;
extern bool is_heap_fixed;  // The limit cannot change once a kernel has used the heap.
}
