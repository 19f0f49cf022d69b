/* Decides whether a short run is shared among the workers at all.
 *
 * Where cores are far apart, or busy, handing over a small layer takes longer than computing it,
 * and only a trial can tell. So a few runs go the other way now and then, the more seldom the worse
 * that was, and never if they could take long. Both ways give the same bits.
 */
#ifndef INGOT_PACE_H
#define INGOT_PACE_H

#include <stdint.h>

#define PACE_TRIAL_RUNS 3 /* the first finds the caches cold and the workers asleep */
#define PACE_LEAST_REST 128
#define PACE_MOST_REST 8192
#define PACE_LONGEST_NANOSECONDS 2000000

/* Zero at first. Some runs are timed the usual way, then some the other way, and then none. */
typedef struct ingot_pace {
  uint64_t least[2]; /* nanoseconds, shared and alone */
  uint32_t timed;
  uint32_t rest;
  int prefers_alone;
} ingot_pace;

static inline int ingot_pace_is_alone(const ingot_pace* pace) {
  return pace->prefers_alone != (pace->timed >= PACE_TRIAL_RUNS);
}

/* To be told the time of each run, which went as `ingot_pace_is_alone` said. */
static inline void ingot_pace_record(ingot_pace* pace, uint64_t nanoseconds, uint32_t threads) {
  if (pace->rest) {
    --pace->rest;
    return;
  }
  uint64_t* least = pace->least + ingot_pace_is_alone(pace);
  if (pace->timed++ % PACE_TRIAL_RUNS == 0 || nanoseconds < *least) *least = nanoseconds + 1;
  if (pace->timed == PACE_TRIAL_RUNS && !pace->prefers_alone &&
      *least > PACE_LONGEST_NANOSECONDS / threads) {
    pace->timed = 0;
    pace->rest = PACE_LEAST_REST;
  } else if (pace->timed == 2 * PACE_TRIAL_RUNS) {
    pace->prefers_alone = pace->least[1] < pace->least[0];
    const uint64_t worse = pace->least[!pace->prefers_alone];
    const uint64_t rest = PACE_LEAST_REST * worse / pace->least[pace->prefers_alone];
    pace->timed = 0;
    pace->rest = rest < PACE_MOST_REST ? (uint32_t)rest : PACE_MOST_REST;
  }
}

#endif
