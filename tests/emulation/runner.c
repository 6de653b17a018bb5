/* Calls segments on request, in memory that it shares with emulator.py through the file argv[1]. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

extern char baton_pool[];
void baton_pool_init(void *pool);
int32_t baton_pool_add_worker(void *pool);
int32_t baton_launch(void *pool, int64_t threads, void *task, void *closure, int64_t count);

int main(int argc, char **argv) {
  int file = open(argv[1], O_RDWR);
  int64_t *shared = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) return perror("mmap"), 1;
  baton_pool_init(baton_pool);
  baton_pool_add_worker(baton_pool);
  setlinebuf(stdout);
  printf("%ld %ld %ld\n", (long)shared, (long)baton_launch, (long)baton_pool);
  /* The call block is at the start. */
  for (char symbol[100]; scanf("%99s", symbol) == 1;)
    printf("%d\n", ((int32_t(*)(int64_t *))dlsym(RTLD_DEFAULT, symbol))(shared));
  return 0;
}
