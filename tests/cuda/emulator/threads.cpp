// Runs a grid on one CPU thread, with a fibre for each of a block's threads.
//
// It is as unhelpful as CUDA allows, so that a missing barrier shows. Each warp runs as far ahead as it can,
// forwards in one block and backwards in the next. An asynchronous copy spoils its target at once and arrives
// only when it is waited for. Shared memory starts as NaNs. A thread that returns while others wait for it is a fault.

#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "launch.h"

Index threadIdx, blockIdx, gridDim;
alignas(1024) char shared_memory[256 << 10];

namespace {

struct Copy { void* to; const void* from; };
enum State { READY, AT_EXCHANGE, AT_BARRIER, DONE };

struct Thread {
  ucontext_t context;
  State state;
  int exchanges;
  std::deque<std::vector<Copy>> copies;
  std::deque<std::vector<Product>> products;
  bool has_awaited_launches;
  alignas(64) char stack[128 << 10];
};

Thread threads[1024];
alignas(8) char offers[32][2][32][32];  // By warp, then alternate exchanges, then lane.
ucontext_t scheduler;
sigjmp_buf on_failure;
const Launch* current;
bool votes, verdict;

[[noreturn]] void fail(int = 0) { siglongjmp(on_failure, 1); }

void suspend(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  swapcontext(&self.context, &scheduler);
}

void start() {
  current->function->run(current->words.data());
  const Thread& self = threads[threadIdx.x];
  if (self.products.size() > 1 || (current->starts_early && !self.has_awaited_launches)) fail();
  suspend(DONE);
}

void run_warp(unsigned first, unsigned end, bool backwards) {
  for (bool again = true; again;) {
    for (unsigned i = first; i < end; ++i) {
      threadIdx.x = backwards ? first + end - 1 - i : i;
      if (threads[threadIdx.x].state == READY) swapcontext(&scheduler, &threads[threadIdx.x].context);
    }
    auto any = [&](State s) { return std::any_of(threads + first, threads + end, [&](Thread& t) { return t.state == s; }); };
    if ((again = any(AT_EXCHANGE)) && (any(AT_BARRIER) || any(DONE) || end - first < 32)) fail();
    for (unsigned i = first; i < end; ++i)
      if (threads[i].state == AT_EXCHANGE) threads[i].state = READY;
  }
}

void run_block(unsigned count, bool backwards) {
  memset(shared_memory, 0xFF, current->shared_bytes + 64);
  for (Thread* t = threads; t < threads + count; ++t) {
    getcontext(&t->context);
    t->context.uc_stack = {t->stack, 0, sizeof t->stack};
    makecontext(&t->context, start, 0);
    t->state = READY, t->exchanges = 0;
    t->copies.assign(1, {}), t->products.assign(1, {}), t->has_awaited_launches = false;
  }
  for (bool again = true; again;) {
    for (unsigned i = 0, warps = (count + 31) / 32; i < warps; ++i) {
      const unsigned first = 32 * (backwards ? warps - 1 - i : i);
      run_warp(first, std::min(first + 32, count), backwards);
    }
    again = false;
    for (Thread* t = threads; t < threads + count; ++t)
      if (t->state == AT_BARRIER) t->state = READY, again = true;
    if (again && std::any_of(threads, threads + count, [](Thread& t) { return t.state == DONE; })) fail();
    verdict = votes, votes = false;
  }
  for (int i = 0; i < 64; ++i)
    if (shared_memory[current->shared_bytes + i] != char(0xFF)) fail();
}

}  // namespace

bool run_grid(const Launch& launch) {
  static unsigned turn;
  struct sigaction catching = {}, earlier[3];
  const int signals[] = {SIGSEGV, SIGILL, SIGTRAP};
  catching.sa_handler = fail;
  for (int i = 0; i < 3; ++i) sigaction(signals[i], &catching, &earlier[i]);
  current = &launch, gridDim.x = launch.blocks;
  const bool failed = sigsetjmp(on_failure, 1);
  for (unsigned i = 0; !failed && i < launch.blocks; ++i) {
    blockIdx.x = launch.blocks - 1 - i;
    run_block(launch.threads, ++turn % 2);
  }
  for (int i = 0; i < 3; ++i) sigaction(signals[i], &earlier[i], nullptr);
  return !failed;
}

bool emulated_barrier(bool vote) {
  votes |= vote;
  suspend(AT_BARRIER);
  return verdict;
}

const char* emulated_exchange(const void* mine, int bytes) {
  auto& lanes = offers[threadIdx.x / 32][threads[threadIdx.x].exchanges++ % 2];
  memcpy(lanes[threadIdx.x % 32], mine, bytes);
  suspend(AT_EXCHANGE);
  return lanes[0];
}

void emulated_check_shared(const void* address, int bytes) {
  const size_t offset = (const char*)address - shared_memory;
  if (offset % bytes || offset > current->shared_bytes - size_t(bytes)) fail();
}

void emulated_copy(void* to, const void* from) {
  emulated_check_shared(to, 16);
  if (size_t(from) % 16) fail();
  memset(to, 0xFF, 16);
  threads[threadIdx.x].copies.back().push_back({to, from});
}

void emulated_await(int pending) {
  auto& groups = threads[threadIdx.x].copies;
  for (; int(groups.size()) > pending; groups.pop_front())
    for (Copy copy : groups.front()) memcpy(copy.to, copy.from, 16);
  groups.emplace_back();
}

void emulated_start_product(Product product) { threads[threadIdx.x].products.back().push_back(product); }
void emulated_commit_products() { threads[threadIdx.x].products.emplace_back(); }

void emulated_await_products(int pending) {
  for (auto& groups = threads[threadIdx.x].products; int(groups.size()) > pending + 1; groups.pop_front())
    for (Product product : groups.front()) product.add(product.totals, product.left, product.right);
}

void emulated_await_launches() { threads[threadIdx.x].has_awaited_launches = true; }
