/* unpin-files stat PATH         the entry of PATH, after its symbolic links
 * unpin-files list PATH         the entries in that directory
 * unpin-files read PATH         the entry and the content of a file
 * unpin-files read-tree PATH    a TOTAL, and then a file, or a directory with all that is in it
 * unpin-files write PATH        takes a file or a directory from its input, and makes the missing parents
 * unpin-files remove PATH       removes anything but a directory that is not empty
 * unpin-files remove-tree PATH  removes that too
 *
 * It runs in an actor's mounts and with its confinement, so no link leads where the actor could not go. It stays
 * outside the actor's PID namespace. unpin.client.entries describes the stream.
 *
 * A failure ends it with status 1, and three lines on stderr: the errno's name, the cause, and the path. */
#define _GNU_SOURCE
#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REGULAR = 'f', DIRECTORY = 'd', LINK = 'l', OTHER = 'o', UP = 'u', TOTAL = 't' };
enum { CHUNK = 1 << 18, MAX_DEPTH = 100, MAX_LINKS = 40 };
#define ANY_MODE UINT32_MAX

struct __attribute__((packed)) header {
    char kind;
    uint32_t mode;
    int64_t modified;
    uint64_t size;
    uint32_t name_length, target_length;
};

struct entry {
    char kind;
    uint32_t mode;
    char name[NAME_MAX + 1], target[PATH_MAX];
};

static char path[PATH_MAX + (MAX_DEPTH + 1) * (NAME_MAX + 1)]; /* what is being worked on, for errors */
static char buffer[CHUNK];
static char draft[32]; /* the name under which a file is written until it is whole */
static volatile int draft_directory;

static void drop_draft(void) {
    if (draft[0])
        unlinkat(draft_directory, draft, 0);
}

static void end_by(int signal) {
    drop_draft();
    _exit(128 + signal);
}

static _Noreturn void refuse(int number, const char *cause) {
    drop_draft();
    dprintf(2, "%s\n%s\n%s", strerrorname_np(number), cause ? cause : strerror(number), path);
    _exit(1);
}

static long must(long result) {
    if (result < 0)
        refuse(errno, NULL);
    return result;
}

/* Adds a name to the path, and returns the length to cut it back to. */
static size_t descend(const char *name, int depth) {
    if (depth >= MAX_DEPTH)
        refuse(ENAMETOOLONG, "Directories are nested more than 100 deep");
    size_t length = strlen(path);
    snprintf(path + length, sizeof path - length, "%s%s", path[length - 1] == '/' ? "" : "/", name);
    return length;
}

static DIR *open_directory(int parent, const char *name, int flags) {
    DIR *directory = fdopendir(must(openat(parent, name, O_RDONLY | O_DIRECTORY | flags)));
    if (!directory)
        refuse(errno, NULL);
    return directory;
}

static const char *next_name(DIR *directory) {
    for (struct dirent *found; errno = 0, (found = readdir(directory));)
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
            return found->d_name;
    if (errno)
        refuse(errno, NULL);
    return NULL;
}

/* Whether the name is still there: the actor runs on meanwhile. */
static int look(DIR *directory, const char *name, struct stat *info) {
    if (fstatat(dirfd(directory), name, info, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    if (errno != ENOENT)
        refuse(errno, NULL);
    return 0;
}

static void require_regular(const struct stat *info) {
    if (S_ISDIR(info->st_mode))
        refuse(EISDIR, NULL);
    if (!S_ISREG(info->st_mode))
        refuse(EINVAL, "Is a pipe, a socket or a device");
}

static void put(const void *bytes, size_t size) {
    if (fwrite(bytes, 1, size, stdout) != size)
        refuse(errno, NULL);
}

static void put_header(char kind, const struct stat *info, const char *name, const char *target) {
    struct header header = {kind, htole32(info->st_mode & 07777), htole64(info->st_mtime), htole64(info->st_size),
                            htole32(strlen(name)), htole32(strlen(target))};
    put(&header, sizeof header);
    put(name, strlen(name));
    put(target, strlen(target));
}

static void put_entry(int parent, const char *name, const struct stat *info) {
    char target[PATH_MAX] = "";
    if (S_ISLNK(info->st_mode))
        must(readlinkat(parent, name, target, sizeof target - 1));
    mode_t mode = info->st_mode;
    char kind = S_ISREG(mode) ? REGULAR : S_ISDIR(mode) ? DIRECTORY : S_ISLNK(mode) ? LINK : OTHER;
    put_header(kind, info, parent == AT_FDCWD ? "" : name, target);
}

static void put_file(int parent, const char *name, struct stat *info, int flags) {
    require_regular(info); /* before the open, which a device would notice */
    int file = must(openat(parent, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | flags));
    must(fstat(file, info));
    require_regular(info);
    put_entry(parent, name, info);
    /* A file that keeps growing is cut at its present size. Those of /proc claim to be empty. */
    uint64_t left = info->st_size ? (uint64_t)info->st_size : UINT64_MAX;
    for (ssize_t size = 1; size > 0; left -= size) {
        size = must(read(file, buffer, left < CHUNK ? left : CHUNK));
        put(&(uint32_t){htole32(size)}, sizeof(uint32_t));
        put(buffer, size);
    }
    close(file);
}

enum walk { MEASURE, SEND, REMOVE };

/* Goes through a tree without following the links in it, and returns the bytes in its files. */
static uint64_t walk(enum walk job, int parent, const char *name, struct stat *info, int depth) {
    int flags = depth > 0 || job == REMOVE ? O_NOFOLLOW : 0;
    uint64_t total = S_ISREG(info->st_mode) ? info->st_size : 0;
    if (job == SEND && S_ISREG(info->st_mode))
        put_file(parent, name, info, flags);
    else if (job == SEND)
        put_entry(parent, name, info);
    if (S_ISDIR(info->st_mode)) {
        DIR *directory = open_directory(parent, name, flags);
        struct stat inner;
        for (const char *child; (child = next_name(directory));) {
            size_t length = descend(child, depth);
            if (look(directory, child, &inner))
                total += walk(job, dirfd(directory), child, &inner, depth + 1);
            path[length] = 0;
        }
        closedir(directory);
        if (job == SEND)
            put_header(UP, info, "", "");
    }
    if (job == REMOVE)
        must(unlinkat(parent, name, S_ISDIR(info->st_mode) ? AT_REMOVEDIR : 0));
    return total;
}

static void list(const char *name) {
    DIR *directory = open_directory(AT_FDCWD, name, 0);
    struct stat info;
    for (const char *child; (child = next_name(directory));)
        if (look(directory, child, &info))
            put_entry(dirfd(directory), child, &info);
}

static void take(void *bytes, size_t size) {
    if (fread(bytes, 1, size, stdin) != size)
        refuse(EPIPE, "The data ended early");
}

static void take_text(char *text, size_t length, size_t room) {
    if (length >= room)
        refuse(ENAMETOOLONG, NULL);
    take(text, length);
    text[length] = 0;
}

static void take_entry(struct entry *entry) {
    struct header header;
    take(&header, sizeof header);
    entry->kind = header.kind;
    entry->mode = le32toh(header.mode);
    take_text(entry->name, le32toh(header.name_length), sizeof entry->name);
    take_text(entry->target, le32toh(header.target_length), sizeof entry->target);
}

static void begin_draft(int directory) {
    unsigned long long number;
    must(getrandom(&number, sizeof number, 0));
    draft_directory = directory;
    snprintf(draft, sizeof draft, ".unpin-%016llx", number);
}

static void finish_draft(const char *name) {
    must(renameat(draft_directory, draft, draft_directory, name));
    draft[0] = 0;
}

static void take_file(int directory, const char *name, uint32_t mode) {
    struct stat old;
    int replaces = fstatat(directory, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(old.st_mode);
    if (replaces) {
        require_regular(&old);
        must(faccessat(directory, name, W_OK, AT_EACCESS)); /* a rename would not ask */
    }
    begin_draft(directory);
    int is_default = mode == ANY_MODE && !replaces;
    int file = must(openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL, is_default ? 0666 : 0600));
    for (uint32_t left; take(&left, sizeof left), (left = le32toh(left));) {
        if (left > CHUNK)
            refuse(EINVAL, "The data is malformed");
        take(buffer, left);
        for (size_t done = 0; done < left;)
            done += must(write(file, buffer + done, left - done));
    }
    if (!is_default)
        must(fchmod(file, (mode == ANY_MODE ? old.st_mode : mode) & 0777));
    if (replaces && fchown(file, old.st_uid, old.st_gid) < 0 && errno != EPERM)
        refuse(errno, NULL);
    must(close(file));
    finish_draft(name);
}

static int make_directory(int parent, const char *name, uint32_t mode) {
    int found = openat(parent, name, O_PATH | O_DIRECTORY);
    if (found >= 0 || errno != ENOENT)
        return must(found);
    if (mkdirat(parent, name, (mode & 0777) | S_IRWXU) < 0 && errno != EEXIST)
        refuse(errno, NULL);
    return must(openat(parent, name, O_PATH | O_DIRECTORY));
}

/* Opens the directory that holds a path, made if need be, and moves `name` on to the path's last part. */
static int make_parents(int directory, char **name) {
    if (**name == '/')
        directory = must(open("/", O_PATH));
    for (char *slash; (slash = strchr(*name, '/')); *name = slash + 1) {
        *slash = 0;
        if (**name) {
            int inner = make_directory(directory, *name, ANY_MODE);
            close(directory);
            directory = inner;
        }
    }
    return directory;
}

static void take_directory(int directory, int depth) {
    static struct entry entry;
    while (take_entry(&entry), entry.kind != UP) {
        size_t length = descend(entry.name, depth);
        if (entry.kind == DIRECTORY) {
            take_directory(make_directory(directory, entry.name, entry.mode), depth + 1);
        } else if (entry.kind == LINK) {
            begin_draft(directory);
            must(symlinkat(entry.target, directory, draft));
            finish_draft(entry.name);
        } else {
            take_file(directory, entry.name, entry.mode);
        }
        path[length] = 0;
    }
    close(directory);
}

static void write_at(char *name) {
    struct entry top;
    take_entry(&top);
    if (top.kind != DIRECTORY && name[strlen(name) - 1] == '/')
        refuse(EISDIR, NULL);
    int directory = make_parents(AT_FDCWD, &name);
    if (top.kind == DIRECTORY) {
        take_directory(make_directory(directory, *name ? name : ".", top.mode), 0);
        return;
    }
    /* As with open(2), a link is written through and not replaced. */
    static char targets[MAX_LINKS][PATH_MAX];
    for (int links = 0; readlinkat(directory, name, targets[links], PATH_MAX - 1) > 0;) {
        name = targets[links];
        directory = make_parents(directory, &name);
        if (++links == MAX_LINKS)
            refuse(ELOOP, NULL);
    }
    take_file(directory, *name ? name : ".", top.mode);
}

static void remove_at(char *name, int with_content) {
    for (size_t length = strlen(name); length > 1 && name[length - 1] == '/';)
        name[--length] = 0; /* or a link would be followed */
    const char *last = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
    if (!*last || strcmp(last, ".") == 0 || strcmp(last, "..") == 0)
        refuse(EINVAL, "Will not remove /, . or ..");
    struct stat info;
    must(lstat(name, &info));
    if (with_content)
        walk(REMOVE, AT_FDCWD, name, &info, 0);
    else
        must(remove(name));
}

static void read_at(const char *operation, const char *name) {
    struct stat info;
    must(stat(name, &info));
    if (strcmp(operation, "stat") == 0) {
        put_entry(AT_FDCWD, name, &info);
    } else if (strcmp(operation, "list") == 0) {
        list(name);
    } else if (strcmp(operation, "read") == 0) {
        put_file(AT_FDCWD, name, &info, 0);
    } else if (strcmp(operation, "read-tree") == 0) {
        if (!S_ISDIR(info.st_mode))
            require_regular(&info);
        put_header(TOTAL, &(struct stat){.st_size = walk(MEASURE, AT_FDCWD, name, &info, 0)}, "", "");
        walk(SEND, AT_FDCWD, name, &info, 0);
    } else {
        refuse(ENOSYS, "There is no such operation");
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: unpin-files OPERATION PATH\n", stderr);
        return 2;
    }
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGTERM, end_by);
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    char *operation = argv[1], *name = argv[2];
    if (!*name)
        refuse(ENOENT, NULL);
    if (snprintf(path, PATH_MAX, "%s", name) >= PATH_MAX)
        refuse(ENAMETOOLONG, NULL);
    if (strcmp(operation, "write") == 0)
        write_at(name);
    else if (strcmp(operation, "remove") == 0 || strcmp(operation, "remove-tree") == 0)
        remove_at(name, strcmp(operation, "remove") != 0);
    else
        read_at(operation, name);
    must(fflush(stdout));
    return 0;
}
