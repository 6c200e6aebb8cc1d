/* What the machine offers this process, and what it uses. */
#pragma once
#include "common/base.h"

/* The least memory limit of the process's cgroups (v1 or v2) and their ancestors, or UINT64_MAX.
 * `membership` is /proc/self/cgroup, and `mount` is /sys/fs/cgroup. */
uint64_t resources_cgroup_limit(const char *membership, const char *mount);
/* RAM, or the cgroup's limit if that is less. */
uint64_t resources_total_memory(void);

/* Returns a descriptor for resources_resident_bytes, which then works even when descriptors have run out. Or -1. */
int resources_open_memory(void);
uint64_t resources_resident_bytes(int memory_fd);
/* Returns freed memory to the system. */
void resources_trim_memory(void);

/* Space that an ordinary user may still fill, or UINT64_MAX if the file system does not say. */
uint64_t resources_free_disk_bytes(int directory_fd);

/* Zero if they cannot be counted. */
uint64_t resources_open_descriptors(void);
/* Raises the limit on open descriptors as far as is allowed, and returns it. */
uint64_t resources_raise_descriptor_limit(void);
