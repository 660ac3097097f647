/* The source line of a call: its thread's innermost frame that is no library's.
 *
 * Every call asks, so each instruction is looked up once and kept. A thread's own frames stand
 * still while it is here.
 */
#include "frames.h"

#include "stacks.h"

enum { BUCKETS = 4096, MOST_PREFIXES = 16 };

Stacks stacks = {current_site};
_Atomic uint64_t calls_made;
void *_Atomic last_caller;

static Site *_Atomic buckets[BUCKETS];
static Site *_Atomic with_text; /* one for each text, the newest first */
static Site NOWHERE;

/* As `libraries.py` has them. */
static struct Prefix {
    uint32_t *letters;
    int length;
    bool is_library;
} prefixes[MOST_PREFIXES];
static int prefix_count;

bool add_prefix(const uint32_t *letters, int length, bool is_library) {
    size_t nbytes = sizeof *letters * (size_t)length;
    void *copy = prefix_count < MOST_PREFIXES ? malloc(nbytes) : NULL;
    if (!copy) return false;
    prefixes[prefix_count++] = (struct Prefix){memcpy(copy, letters, nbytes), length, is_library};
    return true;
}

bool is_library(const uint32_t *path, int length) {
    for (const struct Prefix *each = prefixes; each < prefixes + prefix_count; each++)
        if (each->length <= length &&
            !memcmp(each->letters, path, sizeof *path * (size_t)each->length))
            return each->is_library;
    return false;
}

static int put_utf8(char *text, uint32_t letter) {
    static const uint8_t LEADS[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
    text[0] = (char)(LEADS[more] | letter >> 6 * more);
    for (int at = 1; at <= more; at++) text[at] = (char)(0x80 | (letter >> 6 * (more - at) & 63));
    return more + 1;
}

/* A name that is too long loses its start. What cannot be printed is a question mark. */
static void write_text(Site *site) {
    char line[16], letter[4];
    int room = SITE_NBYTES - 1 - snprintf(line, sizeof line, ":%d", site->line), first;
    for (first = site->length; first && site->path[first - 1] != '/'; first--)
        if ((room -= put_utf8(letter, site->path[first - 1])) < 0) break;
    char *end = site->text;
    for (int at = first; at < site->length; at++) {
        uint32_t code = site->path[at];
        bool is_control = code < 0x20 || (0x7F <= code && code < 0xA0);
        end += put_utf8(end, is_control || Py_UNICODE_IS_SURROGATE(code) ? '?' : code);
    }
    strcpy(end, line);
}

static void number_text(Site *site) {
    Site *newest = with_text;
    do {
        for (Site *other = newest; other; other = other->next_with_text)
            if (!strcmp(other->text, site->text)) {
                site->index = other->index, site->first = other;
                return;
            }
        site->index = newest ? newest->index + 1 : 1, site->next_with_text = newest,
        site->first = site;
    } while (!atomic_compare_exchange_weak(&with_text, &newest, site));
}

const Site *newest_with_text(void) { return with_text; }

static inline Site *_Atomic *bucket_of(const void *instruction) {
    return &buckets[(uintptr_t)instruction / 2 % BUCKETS];
}

/* No reference is held, so other code may have come to lie where an instruction was. */
static inline Site *find(const void *instruction, const void *filename, int first_line) {
    Site *site = atomic_load_explicit(bucket_of(instruction), memory_order_acquire);
    while (site && !(site->instruction == instruction && site->filename == filename &&
                     site->first_line == first_line))
        site = site->next;
    return site;
}

Site *find_site(const Site *key) { return find(key->instruction, key->filename, key->first_line); }

/* The `key` also has its line, and the length of its `path`. */
Site *add_site(const Site *key, const uint32_t *path) {
    size_t nbytes = sizeof *path * (size_t)key->length;
    Site *site = malloc(sizeof(Site) + nbytes), *_Atomic *bucket = bucket_of(key->instruction);
    if (!site) return &NOWHERE;
    memcpy(site, key, sizeof(Site));
    site->path = memcpy(site + 1, path, nbytes);
    if (!(site->is_library = is_library(path, site->length))) write_text(site), number_text(site);
    site->next = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &site->next, site));
    return site;
}

__attribute__((noinline)) static const Site *add_own_site(Frame *frame) {
    PyCodeObject *code = code_of(frame);
    uint32_t path[MOST_LETTERS];
    Site key = {.instruction = instruction_of(frame), .filename = code->co_filename};
    key.first_line = code->co_firstlineno, key.line = PyCode_Addr2Line(code, offset_of(frame));
    key.length = (int)Py_MIN(PyUnicode_GET_LENGTH(code->co_filename), MOST_LETTERS);
    for (int at = 0; at < key.length; at++) path[at] = PyUnicode_READ_CHAR(code->co_filename, at);
    return add_site(&key, path);
}

static inline const Site *site_of(PyThreadState *state) {
    uint64_t made = atomic_load_explicit(&calls_made, memory_order_relaxed);
    atomic_store_explicit(&calls_made, made + 1, memory_order_relaxed);
    for (Frame *frame = *innermost_of(state); frame; frame = frame->previous) {
        const PyCodeObject *code = code_of(frame);
        if (!code) continue;
        const Site *site = find(instruction_of(frame), code->co_filename, code->co_firstlineno);
        if (!site) site = add_own_site(frame);
        if (site->is_library) continue;
        atomic_store_explicit(&last_caller, state, memory_order_relaxed);
        return site;
    }
    return &NOWHERE;
}

const Site *current_site(void) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    return state ? site_of(state) : &NOWHERE;
}

const Site *site_with_gil(void) { return site_of(PyThreadState_Get()); }
