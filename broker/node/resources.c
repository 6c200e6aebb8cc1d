#include "broker/node/resources.h"

#include "broker/node/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* NULL if it cannot be read. Release with free. */
static char *read_text(const char *path)
{
    struct buf text = {0};
    struct error error;
    if (files_read(path, 1 << 16, &text, &error))
        buf_u8(&text, 0);
    else
        buf_deinit(&text);
    return (char *)text.data;
}

/* Cuts `group` short as it climbs. In a container only the topmost directories may exist. */
static uint64_t least_limit(const char *mount, const char *controller, char *group, const char *file)
{
    uint64_t least = UINT64_MAX;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        *cut = '\0';
        struct buf path = {0};
        buf_printf(&path, "%s%s%s/%s", mount, controller, group, file);
        char *text = read_text((const char *)path.data);
        uint64_t limit;
        if (text && slice_to_u64(slice_of(text, strcspn(text, "\n")), &limit))
            least = min_u64(least, limit);
        free(text);
        buf_deinit(&path);
    }
    return least;
}

uint64_t resources_cgroup_limit(const char *membership, const char *mount)
{
    uint64_t least = UINT64_MAX;
    char *text = read_text(membership), *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && !*controllers)
            least = min_u64(least, least_limit(mount, "", line, "memory.max"));
        else if (line && strstr(controllers, "memory"))
            least = min_u64(least, least_limit(mount, "/memory", line, "memory.limit_in_bytes"));
    }
    free(text);
    return least;
}

uint64_t resources_total_memory(void)
{
    return min_u64((uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
                   resources_cgroup_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}

int resources_open_memory(void)
{
    return open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

uint64_t resources_resident_bytes(int memory_fd)
{
    char text[128] = "";
    const char *second = pread(memory_fd, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

void resources_trim_memory(void)
{
    malloc_trim(0);
}

uint64_t resources_free_disk_bytes(int directory_fd)
{
    struct statvfs status;
    return fstatvfs(directory_fd, &status) == 0 && status.f_blocks ? (uint64_t)status.f_bavail * status.f_frsize
                                                                   : UINT64_MAX;
}

uint64_t resources_open_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return 0;
    uint64_t entries = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        entries += entry->d_name[0] != '.';
    closedir(directory);
    return entries - 1; /* The directory's own. */
}

uint64_t resources_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0 ? limit.rlim_max
                                                                                           : limit.rlim_cur;
}
