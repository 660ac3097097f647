#include "program.h"

#include "machine.h"

enum { CHUNK_NBYTES = 4096 }; /* NumPy's loops fold many operands in chunks that stay in L1 */

void pc_fold_by_numpy(const pc_kernel *kernel, pc_pass pass, size_t nbytes) {
    _Alignas(PC_LINE) char chunk[CHUNK_NBYTES];
    intptr_t size = kernel->itemsize[PC_SCRATCH], strides[] = {size, size, size};
    pc_target *first = &pass.targets[!pass.targets[0].at];
    bool plain = !(pass.targets[0].at && pass.targets[1].at) && !first->streams;
    for (size_t at = 0; at < nbytes; at += CHUNK_NBYTES) {
        intptr_t span = nbytes - at < CHUNK_NBYTES ? nbytes - at : CHUNK_NBYTES,
                 count = span / size;
        char *result = (char *)pass.sources[0] + at;
        for (int i = 1; i < pass.count; i++) {
            /* A target may be a later source, so only the last fold may write there. */
            char *into = plain && i + 1 == pass.count ? first->at : chunk;
            char *operands[] = {result, (char *)pass.sources[i] + at, into};
            kernel->loop(operands, &count, strides, kernel->loop_data);
            result = into;
        }
        pc_pass copy = {(const char *[]){chunk}, 1, false, {pass.targets[0], pass.targets[1]}};
        if (!plain) pc_sweep(NULL, &copy, span);
        for (int t = 0; t < 2; t++)
            if (pass.targets[t].at) pass.targets[t].at += span;
    }
}

void pc_fill(const pc_kernel *kernel, pc_target into, size_t nbytes) {
    static const char zeros[sizeof kernel->identity];
    if (!into.streams && !memcmp(kernel->identity, zeros, sizeof zeros)) {
        memset(into.at, 0, nbytes);
        return;
    }
    char pattern[2 * PC_STRIDE];
    size_t itemsize = kernel->itemsize[PC_SCRATCH];
    memcpy(pattern, kernel->identity, itemsize);
    for (size_t at = itemsize; at < sizeof pattern && at < nbytes; at *= 2)
        memcpy(pattern + at, pattern, at);
    pc_sweep(NULL, &(pc_pass){(const char *[]){pattern}, 1, true, {into}}, nbytes);
}

void pc_fold_one(const pc_kernel *kernel, char *left, const char *right) {
    _Alignas(PC_LINE) char operands[3][sizeof kernel->identity];
    size_t nbytes = kernel->itemsize[PC_SCRATCH];
    memcpy(operands[0], left, nbytes);
    memcpy(operands[1], right, nbytes);
    pc_pass pass = {(const char *[]){operands[0], operands[1]}, 2, false, {{operands[2], false}}};
    pc_apply(kernel, &pass, nbytes);
    memcpy(left, operands[2], nbytes);
}
