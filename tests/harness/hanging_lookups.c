// Preloaded into craned, this is a directory server that has stopped answering. While the file $HANG
// exists, the lookups of supervisors and of their fork server wait. Each first writes its pid to $HUNG.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static const char *hang, *hung;

__attribute__((constructor)) static void read_environment(void) {
    hang = getenv("HANG");
    hung = getenv("HUNG");
}

static void wait_for_server(void) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if ((strcmp(name, "csupervisor") && strcmp(name, "cnursery")) || access(hang, F_OK)) return;

    // systemd's name service blocks signals in the same way.
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    FILE *file = fopen(hung, "w");
    if (file) {
        fprintf(file, "%d\n", getpid());
        fclose(file);
    }
    while (!access(hang, F_OK)) usleep(20000);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

#define AFTER_WAITING(function) (wait_for_server(), (__typeof__(&function))dlsym(RTLD_NEXT, #function))

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result) {
    return AFTER_WAITING(getpwuid_r)(uid, entry, buffer, size, result);
}

int initgroups(const char *user, gid_t group) {
    return AFTER_WAITING(initgroups)(user, group);
}

int getgrouplist(const char *user, gid_t group, gid_t *groups, int *count) {
    return AFTER_WAITING(getgrouplist)(user, group, groups, count);
}

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **result) {
    return AFTER_WAITING(getaddrinfo)(host, port, hints, result);
}
