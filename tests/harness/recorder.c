/* Records the signals that it receives.
 *
 *     recorder LOG [--survive-term] [--exit-on SIGNAL_NUMBER]
 *
 * It appends "READY TIME" to LOG once its handlers are set, and then "NUMBER TIME" for each signal.
 * TIME is in microseconds since 1970. Unless told otherwise, it exits with 0 after SIGTERM.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int log_file, exit_on = -1, survive_term;
static volatile sig_atomic_t done;

static void record(const char *what) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    dprintf(log_file, "%s %lld\n", what, now.tv_sec * 1000000LL + now.tv_nsec / 1000);
}

/* It runs only inside sigsuspend, so it may call anything. */
static void handle(int number) {
    char name[16];
    snprintf(name, sizeof name, "%d", number);
    record(name);
    done |= number == exit_on || (number == SIGTERM && !survive_term);
}

int main(int count, char **arguments) {
    log_file = count < 2 ? -1 : open(arguments[1], O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (log_file < 0) {
        perror("recorder");
        return 2;
    }
    for (int i = 2; i < count; i++) {
        survive_term |= !strcmp(arguments[i], "--survive-term");
        if (!strcmp(arguments[i], "--exit-on") && i + 1 < count) exit_on = atoi(arguments[++i]);
    }

    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &all, NULL);
    struct sigaction action = {.sa_handler = handle, .sa_mask = all};
    int caught[] = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM, SIGCONT, SIGURG, SIGXCPU, SIGWINCH};
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++) sigaction(caught[i], &action, NULL);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) sigaction(number, &action, NULL);
    record("READY");

    while (!done) sigsuspend(&none);
    /* Whatever came with the last signal is recorded too. */
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}
