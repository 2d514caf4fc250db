// Preloaded into craned, this is a host where a hung file system holds every process's memory lock:
// no file in /proc that needs that lock can be read.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    while (!fnmatch("/proc/[0-9]*/@(cmdline|environ|mem|*maps)", path, FNM_EXTMATCH)) pause();
    va_list arguments;
    va_start(arguments, flags);
    int mode = va_arg(arguments, int);
    va_end(arguments);
    int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    return next(path, flags, mode);
}
