/* Waits in the kernel with the lock of one of its standard streams held, as pv does on an idle socket.
 *
 *     splicer input
 *     splicer splice|sendfile SUPERVISOR_PID
 *
 * It writes its pid to the file "splicer.pid", and next sleeps only with the lock held. The second form
 * stops the supervisor, so that the line "before" is still in the pipe when the wait begins.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

static void announce(void) {
    dprintf(open("splicer.pid", O_WRONLY | O_CREAT, 0644), "%d\n", getpid());
}

int main(int count, char **arguments) {
    int idle[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, idle)) return 2;
    if (count == 2) {
        static char filling[4096];
        while (send(idle[0], filling, sizeof filling, MSG_DONTWAIT) > 0) {}
        poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, -1);
        announce();
        splice(0, NULL, idle[0], NULL, 4096, 0);
    } else {
        kill(atoi(arguments[2]), SIGSTOP);
        dprintf(1, "before\n");
        announce();
        if (!strcmp(arguments[1], "splice")) splice(idle[0], NULL, 1, NULL, 4096, 0);
        else sendfile(1, idle[0], NULL, 4096);
    }
    perror("splicer did not wait");
    return 2;
}
