/* The symbols that programs call in place of MPI's.
 *
 * Each is an indirect function, which is null where this MPI has no such call: mpi4py and others
 * link the newer calls weakly, and test their addresses. Fortran's bindings may call either the
 * MPI_ or the PMPI_ name, so both are here, and MPI's own are found through its library's handle.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>

#include "layer.h"

Layer layer;

#define AS_TEXT(name) #name,
const char *const pattern_names[] = {PATTERNS(AS_TEXT)};

Call calls[CALLS] = {
#define CALL(symbol, name, pattern, flags, roles)                                                  \
    {"PMPI_" #symbol, name, pattern, flags, roles},                                                \
        {"PMPI_" #symbol "_c", name, pattern, (flags) | LARGE, roles},
#include "calls.h"
#undef CALL
#define AS_HELPER(symbol) {"PMPI_" #symbol},
    HELPERS(AS_HELPER)};

static uint64_t kind_of(const Call *call) {
    uint64_t kind = mix(call->pattern, call->flags & (NONBLOCKING | PERSISTENT));
    /* Every MPI lets some ranks give an offset into a file and others not. */
    for (const char *c = call->name; *c; c++)
        if (call->pattern == FILE_TRANSFER && !strncmp(c, "_at_", 4))
            c += 2;
        else
            kind = mix(kind, (uint8_t)*c);
    return kind;
}

static int find_code(struct dl_phdr_info *library, size_t unused, void *function) {
    for (const ElfW(Phdr) *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        word begin = (word)(library->dlpi_addr + part->p_vaddr), end = begin + (word)part->p_memsz;
        if (part->p_type == PT_LOAD && begin <= (word)function && (word)function < end)
            layer.code_begin = begin, layer.code_end = end;
    }
    return layer.code_end != 0;
}

const char *bind_calls(void *library) {
    for (Call *call = calls; call < calls + CALLS; call++) {
        call->real = (Function)dlsym(library, call->symbol);
        if (!call->roles) {
            if (!call->real && call != &calls[Type_get_envelope_c_]) return call->symbol;
            continue;
        }
        for (int place = 0; call->roles[place]; place++)
            call->at[(int)call->roles[place]] = (uint8_t)(place + 1);
        call->flags |= has(call, 'R') ? NONBLOCKING : 0;
        call->kind = kind_of(call);
    }
    dl_iterate_phdr(find_code, (void *)calls[Init_].real);
    return NULL;
}

#if LAYER_IS_SUPPORTED

#define EXPORT(symbol, function)                                                                   \
    static void *resolve_##symbol(void) { return calls[symbol##_].real ? function : NULL; }        \
    __attribute__((visibility("default"), ifunc("resolve_" #symbol))) void *MPI_##symbol(void);    \
    __attribute__((visibility("default"), ifunc("resolve_" #symbol))) void *PMPI_##symbol(void);

/* Words past a call's own arguments are read from its caller's stack, and never used. */
#define WRAP(symbol)                                                                               \
    __attribute__((no_sanitize_address)) static int wrap_##symbol(                                 \
        word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k,    \
        word l, word m) {                                                                          \
        word arguments[] = {a, b, c, d, e, f, g, h, i, j, k, l, m};                                \
        return intercept(&calls[symbol##_], arguments, (word)__builtin_return_address(0));         \
    }                                                                                              \
    EXPORT(symbol, (void *)wrap_##symbol)

#define CALL(symbol, ...) WRAP(symbol) WRAP(symbol##_c)
#include "calls.h"

static double wrap_Wtime(void) {
    double reading = ((double (*)(void))(void *)calls[Wtime_].real)();
    if (!layer.observes) return reading;
    Thread *thread = this_thread();
    if (thread->depth || thread->silences) return reading;
    thread->depth++;
    reading = layer.read_clock(reading);
    thread->depth--;
    return reading;
}

EXPORT(Wtime, (void *)wrap_Wtime)

#endif
