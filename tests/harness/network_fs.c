// Preloaded, this makes every file seem to be on NFS.
#define _GNU_SOURCE
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

int statfs64(const char *path, struct statfs64 *about) {
    int result = syscall(SYS_statfs, path, about);
    if (result == 0 && about->f_type != CGROUP_SUPER_MAGIC && about->f_type != CGROUP2_SUPER_MAGIC)
        about->f_type = NFS_SUPER_MAGIC;
    return result;
}

int statfs(const char *path, struct statfs *about) {
    return statfs64(path, (struct statfs64 *)about);
}
