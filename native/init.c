/* unpin-init run COMMAND...   PID 1 of an actor
 * unpin-init probe COMMAND... parent of a probe's command, which joins an actor and leaves nothing behind
 * unpin-init exec COMMAND...  parent of a user's command, whose background jobs may stay
 * unpin-init discard          reads descriptors 0 and 1 to their ends, in the background
 * unpin-init job NAME COMMAND...  starts a command in the background, with its output in the file NAME.log
 * unpin-init job-wait NAME        waits for that job's end, and prints NAME.status
 * unpin-init job-status NAME      prints NAME.status, or nothing while the job runs
 * unpin-init job-signal NAME N    sends a signal to the job's process group
 *
 * A snapshot holds the init that it started with, so every later agent must honour these descriptors. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORKER_OUTPUT = 1, /* a pipe to the container runtime */
    LOG = 3,           /* a file, opened to append */
    STATUS = 4,        /* a file of lines: "-N" when N bytes leave the log, and last the command's wait status */
    LAUNCH = 5,        /* a socket: one byte releases the command; the answer is an error or nothing */
};
enum { SESSION = 3 }; /* for "exec": a pipe, which gets the id of the command's session */
enum { LOG_LIMIT = 1 << 20, CHUNK = 1 << 16 };

/* In a shared worker, this file has the text that goes before each line of WORKER_OUTPUT. */
static const char LABEL[] = "/dev/.unpin-label";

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

/* Whole lines, each in one write that a pipe keeps apart from other actors'. No text ends the last line. */
static void show(const char *text, ssize_t size) {
    enum { LABEL_LIMIT = 80 };
    static char line[PIPE_BUF - LABEL_LIMIT];
    static size_t used;
    char labelled[PIPE_BUF];
    int file = open(LABEL, O_RDONLY | O_CLOEXEC); /* anew, as a restore may have changed it */
    ssize_t label = file < 0 ? 0 : read(file, labelled, LABEL_LIMIT);
    if (file >= 0)
        close(file);
    if (label <= 0) {
        put(WORKER_OUTPUT, line, used);
        put(WORKER_OUTPUT, text, size);
        used = 0;
        return;
    }
    if (size == 0 && used > 0)
        text = "\n", size = 1;
    for (ssize_t at = 0; at < size; at++) {
        if (text[at] != '\n' && used == sizeof line - 1)
            line[used++] = '\n', at--;
        else
            line[used++] = text[at];
        if (line[used - 1] == '\n') {
            memcpy(labelled + label, line, used);
            put(WORKER_OUTPUT, labelled, label + used);
            used = 0;
        }
    }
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
    off_t logged = lseek(LOG, 0, SEEK_END);
    if (logged + size > LOG_LIMIT && ftruncate(LOG, 0) == 0) {
        dprintf(STATUS, "-%lld\n", (long long)(logged - kept));
        put(LOG, text, kept);
    }
    kept += size;
    put(LOG, fresh, size);
    show(fresh, size);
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
            show("", 0);
            dprintf(STATUS, "%d\n", status);
            return 0;
        }
    }
}

static int exit_status(int wait_status) {
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

/* Only the child is in the actor's PID namespace. On SIGTERM it is killed. */
static int join(char **command, int is_probe) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGCHLD);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (!is_probe)
        fcntl(SESSION, F_SETFD, FD_CLOEXEC);
    pid_t child = fork();
    if (child < 0) {
        perror("cannot start a process");
        return 127;
    }
    if (child == 0) {
        setsid();
        if (isatty(0))
            ioctl(0, TIOCSCTTY, 0);
        execute(command, 2);
    }
    if (!is_probe)
        dprintf(SESSION, "%d", child);
    siginfo_t event;
    while (sigwaitinfo(&awaited, &event) < 0 ||
           (event.si_signo == SIGCHLD && (event.si_code == CLD_STOPPED || event.si_code == CLD_CONTINUED)))
        ;
    kill(child, SIGKILL);
    if (is_probe || event.si_signo == SIGTERM)
        kill(-child, is_probe ? SIGKILL : SIGHUP);
    int status;
    waitpid(child, &status, 0);
    return exit_status(status);
}

/* Without a reader, a background job would get SIGPIPE as soon as it printed. */
static int discard(void) {
    pid_t child = fork();
    if (child != 0)
        return child < 0;
    static char text[CHUNK];
    struct pollfd outputs[] = {{0, POLLIN, 0}, {1, POLLIN, 0}};
    while (outputs[0].fd >= 0 || outputs[1].fd >= 0) {
        if (poll(outputs, 2, -1) <= 0)
            continue;
        for (int fd = 0; fd < 2; fd++)
            if (outputs[fd].revents && read(fd, text, sizeof text) == 0)
                outputs[fd].fd = -1;
    }
    return 0;
}

static int open_of_job(const char *name, const char *suffix, int flags) {
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s.%s", name, suffix);
    int file = open(path, flags | O_CLOEXEC, 0666);
    if (file < 0) {
        perror(path);
        _exit(1);
    }
    return file;
}

/* A job's status file has a line with its pid, and then one with its exit status. It is locked until then. */
static int start_job(const char *name, char **command) {
    int log = open_of_job(name, "log", O_WRONLY | O_APPEND | O_CREAT | O_EXCL);
    int status_file = open_of_job(name, "status", O_WRONLY | O_CREAT | O_EXCL);
    int errors[2], null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t child;
    if (null < 0 || pipe2(errors, O_CLOEXEC) < 0 || (child = fork()) < 0) {
        perror("cannot start a process");
        return 1;
    }
    if (child != 0) {
        close(errors[1]);
        char error[PIPE_BUF];
        ssize_t size = read(errors[0], error, sizeof error);
        put(2, error, size);
        return size > 0 ? 127 : 0;
    }
    close(errors[0]);
    setsid();
    dup2(null, 0);
    dup2(log, 1);
    dup2(log, 2);
    if (flock(status_file, LOCK_EX) < 0 || (child = fork()) < 0) {
        dprintf(errors[1], "cannot start a process: %s", strerror(errno));
        return 1;
    }
    if (child == 0) {
        setpgid(0, 0);
        execute(command, errors[1]);
    }
    dprintf(status_file, "%d\n", child);
    close(errors[1]);
    int status;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        ;
    dprintf(status_file, "%d\n", exit_status(status));
    return 0;
}

static int job_status(const char *name, int lock_flags) {
    int file = open_of_job(name, "status", O_RDONLY);
    char text[64];
    if (flock(file, LOCK_SH | lock_flags) == 0)
        put(1, text, read(file, text, sizeof text));
    return 0;
}

static int signal_job(const char *name, int number) {
    int file = open_of_job(name, "status", O_RDONLY);
    char text[64] = "";
    /* Once the lock is free, the pid may be another's. */
    if (flock(file, LOCK_SH | LOCK_NB) == 0 || read(file, text, sizeof text - 1) <= 0 || atoi(text) <= 1)
        return 0;
    if (kill(-atoi(text), number) == 0 || errno == ESRCH)
        return 0;
    perror("cannot signal the job");
    return 1;
}

int main(int argc, char **argv) {
    prctl(PR_SET_DUMPABLE, 0); /* keeps the actor away from these descriptors */
    if (argc > 2 && strcmp(argv[1], "run") == 0)
        return run(argv + 2);
    if (argc > 2 && strcmp(argv[1], "exec") == 0)
        return join(argv + 2, 0);
    if (argc > 2 && strcmp(argv[1], "probe") == 0)
        return join(argv + 2, 1);
    if (argc == 2 && strcmp(argv[1], "discard") == 0)
        return discard();
    if (argc > 3 && strcmp(argv[1], "job") == 0)
        return start_job(argv[2], argv + 3);
    if (argc == 3 && strcmp(argv[1], "job-wait") == 0)
        return job_status(argv[2], 0);
    if (argc == 3 && strcmp(argv[1], "job-status") == 0)
        return job_status(argv[2], LOCK_NB);
    if (argc == 4 && strcmp(argv[1], "job-signal") == 0)
        return signal_job(argv[2], atoi(argv[3]));
    fputs("usage: unpin-init run|probe|exec COMMAND..., unpin-init discard, or unpin-init job* NAME...\n", stderr);
    return 2;
}
