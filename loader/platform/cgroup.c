/* The CPU quota of Linux's control groups. A container or a service may see many processors and be
 * throttled to a few, and a worker that spins then uses up the others' time. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "loader/platform/platform.h"

#ifdef __linux__
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CGROUP_PATH_BYTES 4096

/* The number in one field of a file's first line; zero for a word such as "max", or no file. */
static long long cgroup_number(const char* folder, const char* name, int field) {
  char path[CGROUP_PATH_BYTES + 32];
  char line[64];
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE* file = fopen(path, "re");
  if (!file) return 0;
  char* rest = fgets(line, sizeof line, file);
  long long number = 0;
  for (; rest && field >= 0; --field) number = strtoll(rest, &rest, 10);
  (void)fclose(file);
  return number;
}

static uint32_t cgroup_limit(const char* folder, int version, uint32_t processors) {
  const long long quota = cgroup_number(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
  if (quota <= 0) return processors;
  const long long period = version == 1 ? cgroup_number(folder, "cpu.cfs_period_us", 0)
                                        : cgroup_number(folder, "cpu.max", 1);
  if (period <= 0 || quota / period >= processors) return processors;
  return (uint32_t)((quota - 1) / period + 1);
}

/* The quota of every ancestor holds too. A container may have its own group mounted as the top one,
 * and then the folders that its path names are missing. */
static uint32_t cgroup_walk(const char* root, int version, const char* group, uint32_t processors) {
  char folder[CGROUP_PATH_BYTES];
  const char* mount = version == 1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
  const size_t top = strlen(root) + strlen(mount);
  (void)snprintf(folder, sizeof folder, "%s%s%s", root, mount,
                 strcmp(group, "/") != 0 ? group : "");
  for (;;) {
    processors = cgroup_limit(folder, version, processors);
    char* slash = strrchr(folder, '/');
    if ((size_t)(slash - folder) < top) return processors;
    *slash = 0;
  }
}

static int cgroup_controls_cpu(char* controllers) {
  for (const char* name; (name = strsep(&controllers, ","));) {
    if (strcmp(name, "cpu") == 0) return 1;
  }
  return 0;
}

uint32_t ingot_within_cpu_quota(const char* root, uint32_t processors) {
  char line[CGROUP_PATH_BYTES];
  (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE* groups = fopen(line, "re");
  if (!groups) return cgroup_walk(root, 2, "/", processors);
  /* A line is ID:CONTROLLERS:PATH, and that of version 2 names no controllers. */
  while (fgets(line, sizeof line, groups)) {
    char* group = line;
    line[strcspn(line, "\n")] = 0;
    strsep(&group, ":");
    char* controllers = strsep(&group, ":");
    if (!group) continue;
    const int version = *controllers ? 1 : 2;
    if (version == 2 || cgroup_controls_cpu(controllers)) {
      processors = cgroup_walk(root, version, group, processors);
    }
  }
  (void)fclose(groups);
  return processors;
}
#endif
