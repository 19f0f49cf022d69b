/* Shares a run among threads.
 *
 * A run is a sequence of phases: launches with no barrier between them. Each launch's tiles are
 * dealt out in equal, contiguous shares, so a worker tends to read what it wrote a layer before.
 * A worker takes from the front of its own share, and then from the back of the others'.
 *
 * Nobody waits for a thread, only for tiles: whoever finishes a phase's last tile deals the next
 * phase. A thread that is asleep or descheduled just finds its share gone. Holding a claimed tile
 * keeps its phase open, which is what makes it safe to read the phase and the call.
 */
#include "loader/backends/cpu/threads.h"

#include <string.h>

#define PHASE_LAUNCHES 8
#define CACHE_LINE 128 /* two lines, since processors fetch them in pairs */
#define PAUSE_NANOSECONDS 20000
#define YIELD_NANOSECONDS 300000

#define LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define PUBLISH(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)
#define ALONE __attribute__((aligned(CACHE_LINE)))

typedef struct worker {
  uint64_t shares[PHASE_LAUNCHES] ALONE; /* unclaimed tiles: end << 32 | begin */
  ingot_pool* pool ALONE;
  uint32_t number;
  uint8_t* scratch;  /* null if no kernel needs any */
  uint64_t occupant; /* the launch that last used it, counted over all phases */
  ingot_thread thread;
} worker;

struct ingot_pool {
  uint32_t threads;
  uint32_t started;
  worker* workers;

  /* Written only by the thread that deals. */
  const ingot_call* call ALONE;
  const ingot_format_command* launches[PHASE_LAUNCHES];
  ingot_cursor cursor;
  uint64_t phases;
  uint64_t dealt_at;

  uint64_t unfinished ALONE; /* tiles of this phase */

  uint32_t epoch ALONE; /* changes whenever there is something new to look at */
  uint32_t launch_count;
  uint32_t is_running;
  uint32_t is_stopping;

  uint32_t sleepers ALONE;
  ingot_monitor changed;
};

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void announce(ingot_pool* pool) {
  ADD(&pool->epoch, 1);
  if (LOAD(&pool->sleepers)) {
    ingot_monitor_lock(&pool->changed);
    ingot_monitor_unlock(&pool->changed);
    ingot_monitor_wake_all(&pool->changed);
  }
}

/* Spins, then offers the core to others, then sleeps. */
static void await_change(ingot_pool* pool, uint32_t seen) {
  const uint64_t start = ingot_nanoseconds();
  for (uint64_t waited = 0; waited < YIELD_NANOSECONDS; waited = ingot_nanoseconds() - start) {
    for (int i = 0; i < 32; ++i) {
      if (LOAD(&pool->epoch) != seen) return;
      relax();
    }
    if (waited > PAUSE_NANOSECONDS) ingot_yield();
  }
  ingot_monitor_lock(&pool->changed);
  ADD(&pool->sleepers, 1);
  while (LOAD(&pool->epoch) == seen) ingot_monitor_wait(&pool->changed);
  ADD(&pool->sleepers, UINT32_MAX);
  ingot_monitor_unlock(&pool->changed);
}

static uint32_t tiles_of(const ingot_pool* pool, uint32_t launch) {
  return ingot_kernel(pool->call->context->model, pool->launches[launch])->grid[0];
}

/* Moves to the next phase, and returns how many launches it has: none at the end of the run. */
static uint32_t gather_phase(ingot_pool* pool) {
  const ingot_context* context = pool->call->context;
  ingot_cursor* cursor = &pool->cursor;
  if (context->profile_) {
    const uint64_t now = ingot_nanoseconds();
    if (pool->launches[0])
      *ingot_profile_counter(context, pool->launches[0]) += now - pool->dealt_at;
    pool->dealt_at = now;
  }
  pool->launches[0] = ingot_cursor_next(cursor, ingot_read_cpu_flag);
  if (!pool->launches[0]) return 0;
  uint32_t count = 1;
  while (count < PHASE_LAUNCHES && !context->profile_ && ingot_cursor_is_straight(cursor) &&
         !(cursor->next->flags & INGOT_LAUNCH_BARRIER)) {
    pool->launches[count++] = ingot_cursor_next(cursor, ingot_read_cpu_flag);
  }
  return count;
}

static void deal_shares(ingot_pool* pool, uint32_t count, uint64_t total) {
  const uint32_t threads = pool->threads;
  ++pool->phases;
  PUBLISH(&pool->unfinished, total);
  PUBLISH(&pool->launch_count, count);
  uint32_t first = 0;
  for (uint32_t launch = 0; launch < count; ++launch) {
    const uint64_t tiles = tiles_of(pool, launch);
    total -= tiles;
    /* Launches too small for everyone go to different workers. */
    const uint32_t takers = tiles < threads ? (uint32_t)tiles : threads;
    for (uint32_t i = 0; i < takers; ++i) {
      const uint64_t begin = tiles * i / takers, end = tiles * (i + 1) / takers;
      PUBLISH(&pool->workers[(first + i) % threads].shares[launch], end << 32 | begin);
    }
    /* With the last share out, the phase may already be over, and `pool` another thread's. */
    if (!total) return;
    first = (first + takers) % threads;
  }
}

/* Called by the one thread that knows all earlier tiles to be finished. */
static void advance(ingot_pool* pool, const worker* self) {
  for (;;) {
    const uint32_t count = gather_phase(pool);
    if (!count) {
      PUBLISH(&pool->is_running, 0);
      if (self->number) announce(pool);
      return;
    }
    uint64_t total = 0;
    for (uint32_t launch = 0; launch < count; ++launch) total += tiles_of(pool, launch);
    if (total > 1) {
      deal_shares(pool, count, total);
      announce(pool);
      return;
    }
    for (uint32_t launch = 0; launch < count; ++launch) {
      ingot_run_tiles(pool->call, pool->launches[launch], pool->cursor.trips, 0,
                      tiles_of(pool, launch), self->scratch);
    }
  }
}

/* Lets a kernel tell what it left in scratch memory from what another launch did. */
static void occupy_scratch(worker* self, uint64_t launch) {
  if (self->scratch && self->occupant != launch) memset(self->scratch, 0, sizeof(uint32_t));
  self->occupant = launch;
}

/* Runs what is left of one worker's share of a launch, half at a time. Returns the tiles run. */
static uint64_t drain(ingot_pool* pool, worker* self, worker* owner, uint32_t launch) {
  uint64_t done = 0;
  for (;;) {
    uint64_t share = LOAD(&owner->shares[launch]);
    const uint32_t begin = (uint32_t)share, end = (uint32_t)(share >> 32);
    if (begin == end) return done;
    const uint32_t taken = end - begin - (end - begin) / 2;
    const uint32_t from = owner == self ? begin : end - taken;
    const uint64_t rest = owner == self ? share + taken : share - ((uint64_t)taken << 32);
    if (__atomic_compare_exchange_n(&owner->shares[launch], &share, rest, 0, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST)) {
      occupy_scratch(self, pool->phases * PHASE_LAUNCHES + launch);
      ingot_run_tiles(pool->call, pool->launches[launch], pool->cursor.trips, from, from + taken,
                      self->scratch);
      done += taken;
    }
  }
}

/* Looks once at every share, its own first, unless a new phase begins meanwhile. */
static void help(ingot_pool* pool, worker* self, uint32_t epoch) {
  for (uint32_t i = 0; i < pool->threads && LOAD(&pool->epoch) == epoch; ++i) {
    worker* owner = pool->workers + (self->number + i) % pool->threads;
    const uint32_t count = LOAD(&pool->launch_count);
    uint64_t done = 0;
    for (uint32_t launch = 0; launch < count; ++launch) done += drain(pool, self, owner, launch);
    if (done && ADD(&pool->unfinished, 0 - done) == 0) {
      advance(pool, self);
      return;
    }
  }
}

static void* work(void* argument) {
  worker* self = argument;
  ingot_pool* pool = self->pool;
  for (;;) {
    const uint32_t epoch = LOAD(&pool->epoch);
    if (LOAD(&pool->is_stopping)) return NULL;
    help(pool, self, epoch);
    await_change(pool, epoch);
  }
}

void ingot_pool_run(ingot_pool* pool, const ingot_call* call) {
  worker* self = pool->workers;
  pool->call = call;
  pool->launches[0] = NULL;
  ingot_cursor_start(&pool->cursor, call->context, call->entry);
  PUBLISH(&pool->is_running, 1);
  advance(pool, self);
  for (;;) {
    const uint32_t epoch = LOAD(&pool->epoch);
    help(pool, self, epoch);
    if (!LOAD(&pool->is_running)) return;
    await_change(pool, epoch);
  }
}

static void* allocate_lines(size_t bytes) {
  void* memory = ingot_allocate_aligned(CACHE_LINE, bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

ingot_pool* ingot_pool_create(uint32_t threads, uint8_t* scratch, size_t scratch_bytes) {
  ingot_pool* pool = allocate_lines(sizeof *pool);
  if (!pool) return NULL;
  ingot_monitor_create(&pool->changed);
  pool->threads = threads;
  pool->workers = allocate_lines(threads * sizeof *pool->workers);
  for (; pool->workers && pool->started < threads; ++pool->started) {
    worker* next = pool->workers + pool->started;
    next->pool = pool;
    next->number = pool->started;
    next->scratch = !scratch_bytes ? NULL : scratch + pool->started * scratch_bytes;
    if (next->number && !ingot_start_thread(&next->thread, work, next)) break;
  }
  if (pool->started == threads) return pool;
  ingot_pool_destroy(pool);
  return NULL;
}

void ingot_pool_destroy(ingot_pool* pool) {
  PUBLISH(&pool->is_stopping, 1);
  announce(pool);
  for (uint32_t i = 1; i < pool->started; ++i) ingot_join_thread(&pool->workers[i].thread);
  ingot_monitor_destroy(&pool->changed);
  ingot_free_aligned(pool->workers);
  ingot_free_aligned(pool);
}
