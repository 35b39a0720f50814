/* unpin-pages   Saves the pages of a process or a file, and writes only those that earlier files lack.
 *
 *   unpin-pages stopped|running|file PID|PATH DATA MAP [OLD_DATA OLD_MAP KEPT_MAP]...
 *
 * Standard input has the ranges to save, in order, each as two 64-bit numbers. A file of data has pages in the order of
 * their addresses, and none of zeros. Its map has three such numbers for each extent: start, end and offset.
 *
 * An old file stays in use if enough of it still matches. Its new map is then written to KEPT_MAP, and each span that
 * the map leaves out is printed as "NUMBER START END". All other pages go to DATA, which is not made if there are none.
 * The pages of a running process are taken as they come: one that is absent or cannot be read counts as zeros.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PIECE = 64 << 10 }; /* what is compared at once. With 256 KiB, that took two thirds longer */
enum { CHUNK = 1 << 20, PIECES_AT_ONCE = 256, LEAST_PAGE = 4096, MOST_THREADS = 8, MOST_OLD = 64 };
enum { NEW = MOST_OLD }; /* a page's owner is this, or the number of an old file */
enum { POPULATE_READ = 22 }; /* for madvise, since Linux 5.14 */
enum { NO_ROOM = 28 };   /* an exit status */

typedef struct { uint64_t start, end; } Range;
typedef struct { uint64_t start, end, offset; } Extent;
typedef struct { Range range; size_t first_page; } Piece;
typedef struct {
    int fd;
    uint64_t size;
    const char *mapped;
    Extent *extents;
    size_t count;
    _Atomic uint64_t matching;
    atomic_bool is_dropped;
} Old;
typedef struct { FILE *file; Extent last; } MapWriter;

static uint64_t page;
static pid_t pid;
static bool is_running;
static int source = -1, pagemap = -1;
static Old old[MOST_OLD];
static int old_count;
static Piece *pieces;
static size_t piece_count, page_count;
static atomic_size_t next_piece;
static uint8_t *owners;

static uint64_t least(uint64_t one, uint64_t other) { return one < other ? one : other; }
static uint64_t most(uint64_t one, uint64_t other) { return one > other ? one : other; }

static void require(bool holds, const char *what) {
    if (!holds) err(errno == ENOSPC || errno == EDQUOT ? NO_ROOM : 1, "%s", what);
}

static void *allocated(void *before, size_t size) {
    void *memory = realloc(before, size + 1);
    require(memory, "cannot allocate memory");
    return memory;
}

static bool is_zeros(const char *data) { return !data[0] && !memcmp(data, data + 1, page - 1); }

static void add_range(uint64_t start, uint64_t end) {
    static size_t room;
    for (; start < end; start += PIECE) {
        if (piece_count == room) pieces = allocated(pieces, (room = 2 * room + 1024) * sizeof *pieces);
        pieces[piece_count++] = (Piece){{start, least(start + PIECE, end)}, page_count};
        page_count += least(PIECE, end - start) / page;
    }
}

/* Reading an absent page would give the process page tables for it. */
static void add_present_pages(Range range) {
    static uint64_t entries[8192];
    for (uint64_t at = range.start; at < range.end;) {
        size_t wanted = least(sizeof entries, (range.end - at) / page * sizeof *entries);
        ssize_t count = pread(pagemap, entries, wanted, at / page * sizeof *entries) / (ssize_t)sizeof *entries;
        if (count <= 0) return;
        for (ssize_t first = 0, last; first < count; first = last + 1) {
            for (last = first; last < count && entries[last] >> 62; last++) continue;
            add_range(at + first * page, at + last * page);
        }
        at += count * page;
    }
}

static void read_ranges(void) {
    for (Range range; fread(&range, sizeof range, 1, stdin);) {
        if (is_running) add_present_pages(range);
        else add_range(range.start, range.end);
    }
    require(!ferror(stdin), "cannot read the ranges");
}

/* process_vm_readv is the quicker, but it gives a process its own copy of each page that it shares with a fork. */
static bool has_them_alone(uint64_t start, uint64_t size) {
    uint64_t entries[PIECE / LEAST_PAGE], count = size / page, all = -1;
    ssize_t wanted = count * sizeof *entries;
    if (pread(pagemap, entries, wanted, start / page * sizeof *entries) != wanted) return false;
    while (count) all &= entries[--count];
    return all >> 56 & 1;
}

static void read_source(uint64_t start, uint64_t size, char *into) {
    for (bool is_alone = pid && size && has_them_alone(start, size); size;) {
        struct iovec here = {into, size}, there = {(void *)start, size};
        ssize_t got = is_alone ? process_vm_readv(pid, &here, 1, &there, 1, 0) : pread(source, into, size, start);
        if (got <= 0) {
            require(is_running, "cannot read a page");
            memset(into, 0, got = page);
        }
        start += got, into += got, size -= got;
    }
}

/* Nothing has checked an old map, so one that makes no sense is not used. */
static bool load(Old *file, const char *data, const char *map) {
    struct stat of_data, of_map;
    int fd = open(map, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    file->fd = open(data, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (fstat(file->fd, &of_data) || fstat(fd, &of_map) || of_map.st_size > of_data.st_size) return false;
    file->size = of_data.st_size, file->count = of_map.st_size / sizeof(Extent);
    file->extents = allocated(NULL, of_map.st_size);
    if (file->size % CHUNK || read(fd, file->extents, of_map.st_size) != of_map.st_size) return false;
    if ((file->mapped = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->fd, 0)) == MAP_FAILED) return false;
    uint64_t address = 0, offset = 0;
    for (Extent *each = file->extents; each < file->extents + file->count; each++) {
        if ((each->start | each->end | each->offset) % page || each->start < address || each->end <= each->start ||
            each->offset < offset || each->offset > file->size || each->end - each->start > file->size - each->offset)
            return false;
        address = each->end, offset = each->offset + each->end - each->start;
    }
    return true;
}

static Extent *first_ending_after(const Old *file, uint64_t address) {
    size_t low = 0, high = file->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (file->extents[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return file->extents + low;
}

/* Reading ahead gives an error for a page that the disk cannot read, where touching it would give SIGBUS. */
static const char *old_bytes(const Old *file, uint64_t first, uint64_t last, char *spare) {
    if (!madvise((void *)(file->mapped + first), last - first, POPULATE_READ)) return file->mapped + first;
    return pread(file->fd, spare, last - first, first) == (ssize_t)(last - first) ? spare : NULL;
}

/* Give an old file the pages of a piece that it has. `now` is read at the first need. */
static void compare(int number, const Piece *piece, char *now, bool *is_read, char *spare) {
    Old *file = &old[number];
    const Range range = piece->range;
    uint64_t first = 0, last = 0, matching = 0;
    const char *before = NULL; /* the file's bytes between `first` and `last` */
    Extent *end = file->extents + file->count, *final = first_ending_after(file, range.end - 1);
    if (final == end || final->start >= range.end) final--;
    for (Extent *each = first_ending_after(file, range.start); each <= final; each++) {
        for (uint64_t at = most(each->start, range.start); at < least(each->end, range.end); at += page) {
            uint64_t offset = each->offset + at - each->start;
            if (offset >= last) {
                first = offset;
                last = least(offset + PIECE, final->offset + least(final->end, range.end) - final->start);
                if (!(before = old_bytes(file, first, last, spare))) {
                    file->is_dropped = true;
                    return;
                }
            }
            if (!*is_read) read_source(range.start, range.end - range.start, now);
            *is_read = true;
            uint8_t *owner = &owners[piece->first_page + (at - range.start) / page];
            /* Zeros in an old file are damage, so they must not count as a match. */
            if (*owner == NEW && !is_zeros(now + (at - range.start)) &&
                !memcmp(now + (at - range.start), before + (offset - first), page))
                *owner = number, matching += page;
        }
    }
    file->matching += matching;
}

static void *compare_pieces(void *unused) {
    char *now = allocated(NULL, PIECE), *spare = allocated(NULL, PIECE);
    for (size_t first; (first = atomic_fetch_add(&next_piece, PIECES_AT_ONCE)) < piece_count;) {
        for (size_t index = first; index < least(first + PIECES_AT_ONCE, piece_count); index++) {
            bool is_read = false;
            for (int number = 0; number < old_count; number++)
                if (old[number].count && !old[number].is_dropped) compare(number, &pieces[index], now, &is_read, spare);
        }
    }
    return unused;
}

static void compare_all(void) {
    cpu_set_t cores;
    pthread_t threads[MOST_THREADS];
    int wanted = sched_getaffinity(0, sizeof cores, &cores) ? MOST_THREADS : least(CPU_COUNT(&cores), MOST_THREADS);
    int started = 0;
    while (started + 1 < wanted && !pthread_create(&threads[started], NULL, compare_pieces, NULL)) started++;
    compare_pieces(NULL);
    while (started) pthread_join(threads[--started], NULL);
    /* This bounds what a snapshot carries and does not use to a quarter of it. */
    for (Old *file = old; file < old + old_count; file++)
        if (!file->matching || file->matching < file->size / 4 * 3) file->is_dropped = true;
}

static MapWriter begin_map(const char *path) {
    MapWriter map = {.file = fopen(path, "wx")};
    require(map.file, "cannot make a map");
    return map;
}

static void flush_extent(MapWriter *map) {
    if (map->last.end) require(fwrite(&map->last, sizeof map->last, 1, map->file), "cannot write a map");
}

static void add_page(MapWriter *map, uint64_t address, uint64_t offset) {
    Extent *last = &map->last;
    if (last->end != address || last->offset + last->end - last->start != offset) {
        flush_extent(map);
        *last = (Extent){address, address, offset};
    }
    last->end += page;
}

static void end_map(MapWriter *map) {
    flush_extent(map);
    require(!fclose(map->file), "cannot write a map");
}

static void write_kept_map(int number, const char *path) {
    MapWriter map = begin_map(path);
    Extent *extent = old[number].extents;
    uint64_t confirmed = 0;
    for (Piece *piece = pieces; piece < pieces + piece_count; piece++) {
        uint8_t *owner = owners + piece->first_page;
        for (uint64_t at = piece->range.start; at < piece->range.end; at += page) {
            if (*owner++ != number) continue;
            while (extent->end <= at) extent++;
            uint64_t offset = extent->offset + at - extent->start;
            add_page(&map, at, offset);
            if (confirmed < offset) printf("%d %" PRIu64 " %" PRIu64 "\n", number, confirmed, offset);
            confirmed = offset + page;
        }
    }
    if (confirmed < old[number].size) printf("%d %" PRIu64 " %" PRIu64 "\n", number, confirmed, old[number].size);
    end_map(&map);
}

static bool is_new(uint8_t owner) { return owner == NEW || old[owner].is_dropped; }

static void write_all(int fd, const char *data, size_t size) {
    for (ssize_t done; size; data += done, size -= done) require((done = write(fd, data, size)) > 0, "cannot write pages");
}

static void write_new_pages(const char *data, const char *map_path) {
    char *buffer = allocated(NULL, CHUNK / 2 + PIECE);
    int fd = open(data, O_WRONLY | O_CREAT | O_EXCL, 0644);
    require(fd >= 0, "cannot make a file of pages");
    MapWriter map = begin_map(map_path);
    uint64_t written = 0, filled = 0;
    for (Piece *piece = pieces; piece < pieces + piece_count; piece++) {
        uint8_t *owner = owners + piece->first_page;
        size_t count = (piece->range.end - piece->range.start) / page;
        for (size_t first = 0, last; first < count; first = last + 1) {
            for (last = first; last < count && is_new(owner[last]); last++) continue;
            char *next = buffer + filled;
            read_source(piece->range.start + first * page, (last - first) * page, next);
            for (size_t index = first; index < last; index++, next += page) {
                if (is_zeros(next)) continue;
                if (next != buffer + filled) memcpy(buffer + filled, next, page);
                add_page(&map, piece->range.start + index * page, written + filled);
                filled += page;
            }
        }
        if (filled >= CHUNK / 2) write_all(fd, buffer, filled), written += filled, filled = 0;
    }
    write_all(fd, buffer, filled), written += filled;
    end_map(&map);
    require(!ftruncate(fd, (written + CHUNK - 1) / CHUNK * CHUNK) && !close(fd), "cannot write pages");
    if (!written) require(!unlink(data) && !unlink(map_path), "cannot remove an empty file");
}

static int open_in_proc(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, O_RDONLY);
}

int main(int count, char **words) {
    if (count < 5 || (count - 5) % 3 || (old_count = (count - 5) / 3) > MOST_OLD)
        errx(2, "usage: unpin-pages stopped|running|file PID|PATH DATA MAP [OLD_DATA OLD_MAP KEPT_MAP]...");
    is_running = !strcmp(words[1], "running");
    if (strcmp(words[1], "file")) {
        pid = atoi(words[2]), page = sysconf(_SC_PAGESIZE);
        source = open_in_proc("mem"), pagemap = open_in_proc("pagemap");
    } else {
        source = open(words[2], O_RDONLY), page = LEAST_PAGE;
    }
    require(source >= 0 || is_running, "cannot open what is to be saved");
    char **old_paths = words + 5;
    for (int number = 0; number < old_count; number++)
        old[number].is_dropped = !load(&old[number], old_paths[3 * number], old_paths[3 * number + 1]);
    read_ranges();
    owners = memset(allocated(NULL, page_count), NEW, page_count);
    compare_all();
    write_new_pages(words[3], words[4]);
    for (int number = 0; number < old_count; number++)
        if (!old[number].is_dropped) write_kept_map(number, old_paths[3 * number + 2]);
    require(!fflush(stdout), "cannot report");
    return 0;
}
