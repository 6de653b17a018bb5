#pragma once

#include <vector>

struct Function {
  int (*run)(const long long* words);  // Without words it only says how many it takes.
  unsigned most_shared_bytes = 48 << 10;
};

struct Launch {
  const Function* function;
  unsigned blocks, threads, shared_bytes;
  std::vector<long long> words;
  bool starts_early = false, is_unordered = false;  // In a graph, by the edge that leads to it.
};

// False if a thread did something that would fault on a GPU, or that C++ leaves undefined.
bool run_grid(const Launch& launch);
