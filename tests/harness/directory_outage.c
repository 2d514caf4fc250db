// Preloaded into a daemon, this is a directory server that fails for one user, whose uid is $OUTAGE_UID.
// While the file $OUTAGE.hangs exists, that user's lookups wait. While $OUTAGE.fails exists, they fail.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char hangs[4096], fails[4096];
static long affected = -1;

__attribute__((constructor)) static void read_environment(void) {
    snprintf(hangs, sizeof hangs, "%s.hangs", getenv("OUTAGE"));
    snprintf(fails, sizeof fails, "%s.fails", getenv("OUTAGE"));
    affected = atol(getenv("OUTAGE_UID"));
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result) {
    while (uid == affected && !access(hangs, F_OK)) usleep(20000);
    if (uid == affected && !access(fails, F_OK)) {
        *result = NULL;
        return errno = EIO;
    }
    return ((__typeof__(&getpwuid_r))dlsym(RTLD_NEXT, "getpwuid_r"))(uid, entry, buffer, size, result);
}
