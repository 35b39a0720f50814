/* Threads that move, grow, free and discard blocks of memory, and check every byte that they should still have.
 * It fills the blocks and prints "ready". At SIGUSR1 it goes to work, and then prints "right" or ends with 1. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 6, BLOCKS = 120, SIZE = 256 << 10, WORDS = SIZE / 8 };
static uint64_t *blocks[THREADS][BLOCKS];

static uint64_t word(long thread, long block, long index) { return 1 + (thread << 48 | block << 32 | index); }

static void *work(void *argument) {
    long thread = (long)argument;
    unsigned seed = thread;
    int has_data[BLOCKS], has_grown[BLOCKS] = {0};
    for (int block = 0; block < BLOCKS; block++) {
        uint64_t **at = &blocks[thread][block];
        int action = rand_r(&seed) % 5;
        has_data[block] = action > 1;
        if (action == 0 && munmap(*at, SIZE) == 0)
            *at = NULL;
        else if (action == 1)
            madvise(*at, SIZE, MADV_DONTNEED);
        else if ((has_grown[block] = action < 4) && (*at = mremap(*at, SIZE, 2 * SIZE, MREMAP_MAYMOVE)) == MAP_FAILED)
            err(1, "mremap");
    }
    for (int block = 0; block < BLOCKS; block++)
        for (long index = 0; blocks[thread][block] && index < WORDS << has_grown[block]; index++)
            if (blocks[thread][block][index] != (has_data[block] && index < WORDS ? word(thread, block, index) : 0))
                errx(1, "word %ld of block %d is %lx", index, block, blocks[thread][block][index]);
    return NULL;
}

int main(void) {
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    for (int block = 0; block < BLOCKS; block++)
        for (int thread = 0; thread < THREADS; thread++) {
            blocks[thread][block] = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            for (long index = 0; index < WORDS; index++)
                blocks[thread][block][index] = word(thread, block, index);
        }
    dprintf(1, "ready\n");
    while (sigwaitinfo(&go, NULL) < 0)
        ;
    pthread_t threads[THREADS];
    for (long thread = 0; thread < THREADS; thread++)
        pthread_create(&threads[thread], NULL, work, (void *)thread);
    for (int thread = 0; thread < THREADS; thread++)
        pthread_join(threads[thread], NULL);
    dprintf(1, "right\n");
    pause();
}
