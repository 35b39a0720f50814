/* unpin-init run COMMAND...   PID 1 of an actor
 * unpin-init exec COMMAND...  parent of a command that joins an actor
 *
 * A snapshot holds the init that it started with, so every later agent must honour these descriptors. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORKER_OUTPUT = 1, /* a pipe to the container runtime */
    LOG = 3,           /* a file, opened to append */
    STATUS = 4,        /* a file that gets the command's wait status, in decimal */
    LAUNCH = 5,        /* a socket: one byte releases the command; the answer is an error or nothing */
};
enum { LOG_LIMIT = 1 << 20, CHUNK = 1 << 16 };

static void execute(char **command, int errors) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(command[0], command);
    dprintf(errors, "cannot run \"%s\": %s", command[0], strerror(errno));
    _exit(127);
}

/* An output that is full or closed loses text, and never ends the actor. */
static void put(int fd, const char *text, ssize_t size) {
    for (ssize_t done; size > 0 && (done = write(fd, text, size)) > 0; size -= done)
        text += done;
}

static ssize_t relay(int output) {
    static char text[2 * CHUNK];
    static size_t kept; /* the latest text, with which a full log starts again */
    if (kept > CHUNK) {
        memmove(text, text + kept - CHUNK / 2, CHUNK / 2);
        kept = CHUNK / 2;
    }
    char *fresh = text + kept;
    ssize_t size = read(output, fresh, CHUNK);
    if (size <= 0)
        return size;
    if (lseek(LOG, 0, SEEK_END) + size > LOG_LIMIT && ftruncate(LOG, 0) == 0)
        put(LOG, text, kept);
    kept += size;
    put(LOG, fresh, size);
    put(WORKER_OUTPUT, fresh, size);
    return size;
}

static int run(char **command) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int fd = LOG; fd <= LAUNCH; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    char release;
    if (read(LAUNCH, &release, 1) != 1)
        return 1;

    int output[2], signals = signalfd(-1, &all, SFD_CLOEXEC);
    pid_t child;
    if (signals < 0 || pipe2(output, O_CLOEXEC) < 0 || (child = fork()) < 0) {
        dprintf(LAUNCH, "cannot start a process: %s", strerror(errno));
        return 1;
    }
    if (child == 0) {
        dup2(output[1], 1);
        dup2(output[1], 2);
        execute(command, LAUNCH);
    }
    close(LAUNCH);
    fcntl(output[0], F_SETFL, O_NONBLOCK);

    struct pollfd events[] = {{output[0], POLLIN, 0}, {signals, POLLIN, 0}};
    for (;;) {
        struct signalfd_siginfo received;
        if (poll(events, 2, -1) <= 0)
            continue;
        if (events[0].revents)
            relay(output[0]);
        if (!events[1].revents || read(signals, &received, sizeof received) < 0)
            continue;
        int number = received.ssi_signo, status;
        if (number != SIGCHLD && number != SIGCONT && number != SIGPIPE && number != SIGXFSZ)
            kill(child, number);
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended != child)
                continue;
            for (int left = LOG_LIMIT / CHUNK; left > 0 && relay(output[0]) > 0; left--)
                ;
            dprintf(STATUS, "%d\n", status);
            return 0;
        }
    }
}

/* Only the child is in the actor's PID namespace. On SIGTERM, it and its process group are killed. */
static int join(char **command) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGCHLD);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    pid_t child = fork();
    if (child < 0) {
        perror("cannot start a process");
        return 127;
    }
    if (child == 0) {
        setsid();
        execute(command, 2);
    }
    siginfo_t event;
    while (sigwaitinfo(&awaited, &event) < 0 ||
           (event.si_signo == SIGCHLD && (event.si_code == CLD_STOPPED || event.si_code == CLD_CONTINUED)))
        ;
    kill(child, SIGKILL);
    kill(-child, SIGKILL);
    int status;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv) {
    prctl(PR_SET_DUMPABLE, 0); /* keeps the actor away from these descriptors */
    if (argc > 2 && strcmp(argv[1], "run") == 0)
        return run(argv + 2);
    if (argc > 2 && strcmp(argv[1], "exec") == 0)
        return join(argv + 2);
    fputs("usage: unpin-init run|exec COMMAND...\n", stderr);
    return 2;
}
