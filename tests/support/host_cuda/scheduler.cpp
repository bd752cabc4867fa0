// Runs a grid on the host, block by block. Where threads cooperate, each is a fiber, and a warp
// runs as far ahead of the others as it may, so that a missing barrier gives a wrong answer.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Index { unsigned x, y, z; };
extern "C" { Index threadIdx, blockIdx, blockDim, gridDim; }

namespace {

constexpr int MAX_THREADS = 1024, WARP = 32, STACK_BYTES = 128 * 1024;
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };

struct Fiber {
  void *context[5];
  bool started;
  State state;
  Index index;
  bool offering;
  char offer[16];
};

Fiber fibers[MAX_THREADS], *running;
void *scheduler[5];
void (*thread_body)(void **);
void **thread_arguments;
bool shuffles_were_sound;

// The builtins do not save the signal mask, which would cost swapcontext a system call a switch.
__attribute__((noinline)) void jump(void **context) { __builtin_longjmp(context, 1); }

__attribute__((noinline)) void suspend(State state) {
  running->state = state;
  if (!__builtin_setjmp(running->context)) jump(scheduler);
}

void serve() {
  for (;;) {
    thread_body(thread_arguments);
    suspend(FINISHED);
  }
}

void start(Fiber &fiber) {
  static ucontext_t context;
  fiber.started = true;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  // Staggered, or the tops of all stacks would fight over the same cache lines.
  context.uc_stack.ss_size = STACK_BYTES - (&fiber - fibers) % 64 * 320;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

__attribute__((noinline)) void resume(Fiber &fiber) {
  running = &fiber;
  threadIdx = fiber.index;
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.started) jump(fiber.context);
  start(fiber);
}

// Returns whether any thread of the warp is left waiting at a block barrier.
bool run_warp(Fiber *first, Fiber *end) {
  for (bool again = true; again;) {
    again = false;
    for (Fiber *fiber = first; fiber < end; fiber++) {
      if (fiber->state > AT_WARP_BARRIER) continue;
      resume(*fiber);
      again |= fiber->state == AT_WARP_BARRIER;
    }
  }
  bool waiting = false;
  for (Fiber *fiber = first; fiber < end; fiber++) {
    if (fiber->state == AT_BLOCK_BARRIER) fiber->state = READY, waiting = true;
  }
  return waiting;
}

void run_cooperative_block(int threads) {
  for (int t = 0; t < threads; t++) fibers[t].state = READY;
  for (bool again = true; again;) {
    again = false;
    for (int t = 0; t < threads; t += WARP) {
      again |= run_warp(fibers + t, fibers + (t + WARP < threads ? t + WARP : threads));
    }
  }
}

}  // namespace

extern "C" {

void host_cuda_block_barrier() { suspend(AT_BLOCK_BARRIER); }
void host_cuda_warp_barrier() { suspend(AT_WARP_BARRIER); }
int host_cuda_lane() { return (running - fibers) % WARP; }

// Replaces `value` with that of another lane; with no such lane it stays.
void host_cuda_shuffle(void *value, size_t size, int lane) {
  memcpy(running->offer, value, size);
  running->offering = true;
  suspend(AT_WARP_BARRIER);
  if (0 <= lane && lane < WARP) {
    Fiber &other = running[lane - host_cuda_lane()];
    shuffles_were_sound &= other.offering;
    memcpy(value, other.offer, size);
  }
  suspend(AT_WARP_BARRIER);
  running->offering = false;
}

int host_cuda_run(void (*body)(void **), void **arguments, Index *sizes, bool cooperative) {
  thread_body = body, thread_arguments = arguments, shuffles_were_sound = true;
  gridDim = sizes[0], blockDim = sizes[1];
  unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  for (unsigned t = 0; t < threads; t++) {
    fibers[t].index = {t % blockDim.x, t / blockDim.x % blockDim.y, t / (blockDim.x * blockDim.y)};
  }
  for (unsigned z = 0; z < gridDim.z; z++)
    for (unsigned y = 0; y < gridDim.y; y++)
      for (unsigned x = 0; x < gridDim.x; x++) {
        blockIdx = {x, y, z};
        if (cooperative) run_cooperative_block(threads);
        else for (unsigned t = 0; t < threads; t++) threadIdx = fibers[t].index, body(arguments);
      }
  return shuffles_were_sound;
}

}
