// Streams that do their work as late as CUDA allows: only when something waits for it. So whoever forgets to
// wait for another stream sees memory as it was before that stream's work.
#pragma once

#include <deque>
#include <functional>

struct Stream {
  std::deque<std::function<void()>> work;
  size_t done = 0;
  bool is_destroyed = false;

  size_t end() const { return done + work.size(); }

  void run_until(size_t position) {
    while (done < position) {
      const std::function<void()> next = std::move(work.front());
      work.pop_front(), ++done;
      next();
    }
  }

  void finish() { run_until(end()); }
};
