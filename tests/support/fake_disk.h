/* A directory in memory that behaves as badly as a real one may. Safe on any thread.
 *
 * When the power fails, each unsynced sector is kept, dropped or garbled, and unsynced changes of names are kept only
 * up to some point. A failed write may have written part. A failed sync loses some of the dirty sectors,
 * and a second sync succeeds without them. */
#pragma once
#include "broker/store/disk.h"
#include "common/slice.h"

struct fake_disk;

struct fake_disk *fake_disk_new(uint64_t seed);
void fake_disk_free(struct fake_disk *fake);
struct disk *fake_disk_interface(struct fake_disk *fake);

/* From the nth call on, counting the next as 1, calls fail and change nothing, as if their process were gone. */
void fake_disk_die_at(struct fake_disk *fake, uint64_t nth);
bool fake_disk_dead(struct fake_disk *fake);
/* Ends all faults, for a new process. Without `power_lost`, what was written stays readable and unsynced. */
void fake_disk_restart(struct fake_disk *fake, bool power_lost);

/* Fails `count` calls with an errno value, from the nth on. A count of zero ends the failures. */
void fake_disk_fail(struct fake_disk *fake, uint64_t nth, uint64_t count, int status);
/* Writes that would make the files larger than this in all fail with ENOSPC. */
void fake_disk_set_capacity(struct fake_disk *fake, uint64_t bytes);

struct fake_disk_counts {
    uint64_t calls, failures, syncs, reads, written_bytes;
    uint64_t files, bytes; /* Now. */
};

struct fake_disk_counts fake_disk_counts(struct fake_disk *fake);

/* Inverts the bits of `mask` in one byte, on the medium too. False if there is no such byte. */
bool fake_disk_flip(struct fake_disk *fake, const char *name, uint64_t offset, uint8_t mask);
/* Looks for bytes in a file. */
bool fake_disk_find(struct fake_disk *fake, const char *name, struct slice bytes, uint64_t *offset);
