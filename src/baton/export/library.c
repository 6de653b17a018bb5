/* The functions of model.h, around one segment. c_text.py writes tables.h, which holds every name in capitals. */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

struct origin {
  enum { FROM_RESULT, FROM_INPUT, FROM_OUTPUT, FROM_CONSTANT } kind;
  int64_t at; /* A position, or an offset in the weights. */
};

struct check {
  const char *what, *place;
  int is_index;
};

#include "tables.h"

/* Hidden, so that two models in one process do not call each other's code. */
#pragma GCC visibility push(hidden)
extern char baton_pool[];
void baton_pool_init(void *pool);
int32_t baton_pool_add_worker(void *pool);
int32_t baton_launch(void *pool, int64_t threads, void *task, void *closure, int64_t count);
#ifdef SEGMENT
int32_t SEGMENT(int64_t *call);
#else
#define SEGMENT(call) STATUS_OK
#endif
#pragma GCC visibility pop

#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
#elif defined(__linux__)
#include <sys/auxv.h>
#define HAS(feature) (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) /* The only feature is dotprod. */
#else
#define HAS(feature) 1
#endif

/* What one call needs to itself. Later calls reuse it, and runtime/workspaces.py says for how long. */
struct workspace {
  struct workspace *next;
  void *arena;
  int64_t arena_bytes;
  int64_t period, most_needed; /* When it was last used, and the largest arena that a call needed then. */
  int64_t call[WORDS];
};

typedef struct PUBLIC(model) {
  unsigned char *file;
  int threads;
  int64_t runs;
  struct workspace *idle; /* A stack, so those at the bottom are used only while many calls are under way. */
} model_t;

/* Errors */

static pthread_key_t message_key;
enum { MESSAGE_BYTES = 2048 };

__attribute__((format(printf, 2, 3))) static int fail(int code, const char *format, ...) {
  char *message = pthread_getspecific(message_key);
  if (!message && (message = malloc(MESSAGE_BYTES))) pthread_setspecific(message_key, message);
  va_list arguments;
  va_start(arguments, format);
  if (message) vsnprintf(message, MESSAGE_BYTES, format, arguments);
  va_end(arguments);
  return code;
}

const char *PUBLIC(error)(void) {
  const char *message = pthread_getspecific(message_key);
  return message ? message : "";
}

static int explain(int status, const int64_t *call) {
  if (status == STATUS_OK) return BATON_OK;
  if (status == STATUS_OUT_OF_MEMORY) return fail(BATON_OUT_OF_MEMORY, "there is not enough memory for a kernel");
  const struct check *check = &checks[first_checks[call[WORD_FAULT_STEP] + 1] + call[WORD_FAULT_SITE] - 1];
  if (!check->is_index) return fail(BATON_BAD_INPUT, "%s%s", check->what, check->place);
  return fail(BATON_BAD_INPUT, "%s is %" PRId64 ", outside [0, %" PRId64 ")%s", check->what,
              call[WORD_FAULT_VALUE], call[WORD_FAULT_LIMIT], check->place);
}

/* Threads */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards `pool_threads`, `idle` and `runs`. */
static int pool_threads = 1;

static void acquire(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

static void start_afresh(void) {
  baton_pool_init(baton_pool);
  pool_threads = 1;
  release();
}

__attribute__((constructor)) static void initialize(void) {
  pthread_key_create(&message_key, free);
  baton_pool_init(baton_pool);
  pthread_atfork(acquire, release, start_afresh);
}

static int available_cores(void) {
  long cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) cores = CPU_COUNT(&allowed);
#endif
  return cores < 1 ? 1 : cores > MOST_THREADS ? MOST_THREADS : cores;
}

/* Workspaces */

static void free_arena(struct workspace *workspace) {
  /* `free` alone may keep tens of megabytes from the system. */
  int64_t page = sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)workspace->arena % page;
  int64_t count = (workspace->arena_bytes - skipped) / page * page;
  if (count > 0) madvise((char *)workspace->arena + skipped, count, MADV_DONTNEED);
  free(workspace->arena);
  workspace->arena = NULL, workspace->arena_bytes = 0;
}

static void free_workspaces(struct workspace *list) {
  for (struct workspace *next; list; list = next) {
    next = list->next;
    free_arena(list);
    free(list);
  }
}

/* Take from the idle workspaces those that were last used before `period`. The lock is held. */
static struct workspace *take_unused(model_t *model, int64_t period) {
  struct workspace *unused = NULL;
  for (struct workspace **link = &model->idle, *workspace; (workspace = *link);) {
    if (workspace->period >= period) link = &workspace->next;
    else *link = workspace->next, workspace->next = unused, unused = workspace;
  }
  return unused;
}

/* Opening and closing */

static uint32_t adler32(const unsigned char *bytes, int64_t count) {
  uint64_t low = 1, high = 0;
  for (int64_t i = 0; i < count; low %= 65521, high %= 65521)
    for (int64_t end = count - i < 1 << 20 ? count : i + (1 << 20); i < end; i++) high += low += bytes[i];
  return high << 16 | low;
}

/* They are read, not mapped, so that nothing that is done to the file later can affect the model. */
static int read_weights(const char *path, unsigned char **contents) {
  FILE *file = fopen(path, "rbe");
  if (!file) return fail(BATON_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(errno));
  int code = BATON_OK;
  if (posix_memalign((void **)contents, ALIGNMENT, FILE_BYTES))
    code = fail(BATON_OUT_OF_MEMORY, "there is not enough memory for the weights in %s", path);
  else if (fread(*contents, 1, FILE_BYTES, file) != FILE_BYTES || getc(file) != EOF ||
           adler32(*contents, FILE_BYTES) != FILE_CHECKSUM)
    code = ferror(file) ? fail(BATON_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(errno))
                        : fail(BATON_BAD_WEIGHTS, "%s is damaged, or was not written with this library", path);
  fclose(file);
  return code;
}

int PUBLIC(open)(model_t **opened, const char *weights_path, int threads) {
  if (!opened || !weights_path) return fail(BATON_BAD_INPUT, "the model and the path must not be null");
  *opened = NULL;
#define REQUIRE(feature) \
  if (!HAS(feature)) return fail(BATON_WRONG_CPU, "the model needs a CPU feature that this CPU lacks: " feature);
  EACH_FEATURE(REQUIRE)
  if (threads < 0 || threads > MOST_THREADS)
    return fail(BATON_BAD_INPUT, "threads must be from 0 to %d, not %d", (int)MOST_THREADS, threads);
  model_t *model = calloc(1, sizeof *model);
  if (!model) return fail(BATON_OUT_OF_MEMORY, "there is not enough memory to open the model");
  model->threads = threads ? threads : available_cores();
  int code = read_weights(weights_path, &model->file);
  if (code) PUBLIC(close)(model);
  else *opened = model;
  return code;
}

void PUBLIC(close)(model_t *model) {
  if (!model) return;
  free_workspaces(model->idle);
  free(model->file);
  free(model);
}

/* Calling */

static struct workspace *borrow(model_t *model, int computes) {
  acquire();
  /* If the system refuses a worker, the others take its share. */
  for (; pool_threads < model->threads; pool_threads++) baton_pool_add_worker(baton_pool);
  struct workspace *workspace = model->idle;
  if (workspace) model->idle = workspace->next;
  int64_t period = model->runs / CALLS_PER_PERIOD;
  int ends_period = computes && ++model->runs % CALLS_PER_PERIOD == 0;
  struct workspace *unused = ends_period ? take_unused(model, period) : NULL;
  release();
  free_workspaces(unused);
  if (workspace && workspace->period != period) {
    if (2 * workspace->most_needed < workspace->arena_bytes) free_arena(workspace);
    workspace->period = period, workspace->most_needed = 0;
  }
  if (workspace || !(workspace = calloc(1, sizeof *workspace))) return workspace;
  workspace->period = period;
  int64_t *call = workspace->call;
  call[WORD_VERSION] = CONVENTION;
  call[WORD_END_STEP] = STEPS;
  call[WORD_LAUNCH] = (intptr_t)baton_launch;
  call[WORD_POOL] = (intptr_t)baton_pool;
  call[WORD_THREADS] = model->threads;
  for (int i = 0; i < CONSTANTS; i++) call[AT_CONSTANTS + i] = (intptr_t)(model->file + WEIGHTS_START + offsets[i]);
  return workspace;
}

/* SIZE_MAX if there are more. */
static size_t bytes_of(const baton_spec *spec, const int64_t *shape) {
  size_t bytes = spec->element_bytes;
  for (int axis = 0; axis < spec->rank; axis++)
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) bytes = SIZE_MAX;
  return bytes;
}

static int check_shapes(const baton_tensor *inputs) {
  int64_t bound[SYMBOLS + 1];
  memset(bound, -1, sizeof bound);
  for (int i = 0; i < INPUTS; i++) {
    const baton_spec *spec = &PUBLIC(inputs)[i];
    for (int axis = 0; axis < spec->rank; axis++) {
      int64_t given = inputs[i].shape[axis], wanted = spec->shape[axis];
      if (given < 0) return fail(BATON_BAD_INPUT, "axis %d of the input %s is negative", axis, spec->text);
      if (wanted < 0 && bound[-wanted] < 0) bound[-wanted] = given;
      if (wanted < 0) wanted = bound[-wanted];
      if (given != wanted)
        return fail(BATON_BAD_INPUT, "axis %d of the input %s must be %" PRId64 ", but is %" PRId64, axis,
                    spec->text, wanted, given);
    }
  }
  return BATON_OK;
}

static int find_shapes(int64_t *call, const baton_tensor *inputs, baton_tensor *outputs) {
  int64_t *extent = call + AT_INPUT_EXTENTS;
  for (int i = 0; i < OPERANDS; i++)
    for (int k = input_of_operand[i], axis = 0; axis < PUBLIC(inputs)[k].rank; axis++)
      *extent++ = inputs[k].shape[axis];
  call[WORD_ARENA] = 0;
  int code = explain(SEGMENT(call), call);
  if (code) return code;
  for (int i = 0; i < RESULTS; i++)
    for (int k = output_of_result[i], axis = 0; axis < PUBLIC(outputs)[k].rank; axis++)
      outputs[k].shape[axis] = *extent++;
  for (int k = 0; k < OUTPUTS; k++) {
    struct origin from = origins[k];
    if (from.kind == FROM_RESULT) continue;
    const int64_t *shape = from.kind == FROM_CONSTANT ? PUBLIC(outputs)[k].shape
                                                      : (from.kind == FROM_INPUT ? inputs : outputs)[from.at].shape;
    memcpy(outputs[k].shape, shape, PUBLIC(outputs)[k].rank * sizeof *shape);
  }
  return BATON_OK;
}

static int overlap(const baton_spec *a_spec, const baton_tensor *a, const baton_spec *b_spec, const baton_tensor *b) {
  size_t a_bytes = bytes_of(a_spec, a->shape), b_bytes = bytes_of(b_spec, b->shape);
  uintptr_t a_start = (uintptr_t)a->data, b_start = (uintptr_t)b->data;
  return a_bytes && b_bytes && a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

static int check_memory(const baton_tensor *inputs, const baton_tensor *outputs) {
#define SPEC(i) (i < INPUTS ? &PUBLIC(inputs)[i] : &PUBLIC(outputs)[i - INPUTS])
#define TENSOR(i) (i < INPUTS ? &inputs[i] : &outputs[i - INPUTS])
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    const char *side = i < INPUTS ? "input" : "output", *name = SPEC(i)->name;
    size_t needed = bytes_of(SPEC(i), TENSOR(i)->shape), given = TENSOR(i)->data ? TENSOR(i)->bytes : 0;
    if (given < needed)
      return fail(BATON_BAD_INPUT, "the %s '%s' needs %zu bytes, but has %zu", side, name, needed, given);
    if ((uintptr_t)TENSOR(i)->data % SPEC(i)->element_bytes)
      return fail(BATON_BAD_INPUT, "the %s '%s' is not aligned to the size of its elements", side, name);
    for (int j = 0; i >= INPUTS && j < i; j++)
      if (overlap(SPEC(i), TENSOR(i), SPEC(j), TENSOR(j)))
        return fail(BATON_BAD_INPUT, "the output '%s' overlaps '%s'", name, SPEC(j)->name);
  }
  return BATON_OK;
}

static int compute(model_t *model, struct workspace *workspace, const baton_tensor *inputs, baton_tensor *outputs) {
  int64_t *call = workspace->call, needed = call[WORD_ARENA_BYTES] + 1;
  if (workspace->most_needed < needed) workspace->most_needed = needed;
  if (workspace->arena_bytes < needed) {
    free(workspace->arena);
    workspace->arena = NULL, workspace->arena_bytes = 0;
    if (posix_memalign(&workspace->arena, ALIGNMENT, needed))
      return fail(BATON_OUT_OF_MEMORY, "there is not enough memory for %" PRId64 " bytes of tensors", needed);
    workspace->arena_bytes = needed;
  }
  call[WORD_ARENA] = (intptr_t)workspace->arena;
  for (int i = 0; i < OPERANDS; i++) call[AT_INPUTS + i] = (intptr_t)inputs[input_of_operand[i]].data;
  for (int i = 0; i < RESULTS; i++) call[AT_OUTPUTS + i] = (intptr_t)outputs[output_of_result[i]].data;
  int code = explain(SEGMENT(call), call);
  for (int k = 0; !code && k < OUTPUTS; k++) {
    struct origin from = origins[k];
    size_t bytes = bytes_of(&PUBLIC(outputs)[k], outputs[k].shape);
    if (from.kind == FROM_RESULT || !bytes) continue;
    const void *data = from.kind == FROM_CONSTANT ? model->file + WEIGHTS_START + from.at
                                                  : (from.kind == FROM_INPUT ? inputs : outputs)[from.at].data;
    memcpy(outputs[k].data, data, bytes);
  }
  return code;
}

static int serve(model_t *model, const baton_tensor *inputs, baton_tensor *outputs, int computes) {
  if (!model || (INPUTS && !inputs) || (OUTPUTS && !outputs))
    return fail(BATON_BAD_INPUT, "the model, the inputs and the outputs must not be null");
  int code = check_shapes(inputs);
  if (code) return code;
  struct workspace *workspace = borrow(model, computes);
  if (!workspace) return fail(BATON_OUT_OF_MEMORY, "there is not enough memory for a call");
  code = find_shapes(workspace->call, inputs, outputs);
  if (!code && computes) code = check_memory(inputs, outputs);
  if (!code && computes) code = compute(model, workspace, inputs, outputs);
  acquire();
  workspace->next = model->idle;
  model->idle = workspace;
  release();
  return code;
}

int PUBLIC(plan)(model_t *model, const baton_tensor *inputs, baton_tensor *outputs) {
  int code = serve(model, inputs, outputs, 0);
  for (int k = 0; !code && k < OUTPUTS; k++) outputs[k].bytes = bytes_of(&PUBLIC(outputs)[k], outputs[k].shape);
  return code;
}

int PUBLIC(run)(model_t *model, const baton_tensor *inputs, baton_tensor *outputs) {
  return serve(model, inputs, outputs, 1);
}
