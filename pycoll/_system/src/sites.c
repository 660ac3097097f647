/* The source line of a call: its thread's innermost frame that is no library's.
 *
 * Every call asks, so each instruction is looked up once, and kept until its code is freed. A
 * thread's own frames stand still while it is here.
 */
#include "frames.h"

#include <pthread.h>
#include <sched.h>

#include "stacks.h"

enum { BUCKETS = 4096, MOST_PREFIXES = 16 };

Stacks stacks = {current_site};
_Atomic uint64_t calls_made;
void *_Atomic last_caller;

/* One that is dropped is used again, and never freed: a reader may still be on its way through. */
typedef struct Entry {
    const char *_Atomic instruction;
    const Site *site; /* NULL in a library */
    struct Entry *_Atomic next;
} Entry;

static Entry *_Atomic entries[BUCKETS];
static Entry *spare_entries;
static Site *sites[BUCKETS];
static Site *_Atomic with_text; /* one for each text, the newest first */
static Site NOWHERE;
static atomic_flag is_locked; /* for whatever changes those */

static void lock(void) {
    while (atomic_flag_test_and_set(&is_locked)) sched_yield();
}

static void unlock(void) { atomic_flag_clear(&is_locked); }

/* As `libraries.py` has them. */
static struct Prefix {
    uint32_t *letters;
    int length;
    Owner owner;
} prefixes[MOST_PREFIXES];
static int prefix_count;

bool add_prefix(const uint32_t *letters, int length, Owner owner) {
    size_t nbytes = sizeof *letters * (size_t)length;
    void *copy = prefix_count < MOST_PREFIXES ? malloc(nbytes) : NULL;
    if (!copy) return false;
    prefixes[prefix_count++] = (struct Prefix){memcpy(copy, letters, nbytes), length, owner};
    return true;
}

Owner owner_of(const uint32_t *path, int length) {
    for (const struct Prefix *each = prefixes; each < prefixes + prefix_count; each++)
        if (each->length <= length &&
            !memcmp(each->letters, path, sizeof *path * (size_t)each->length))
            return each->owner;
    return OWN;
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
    for (site->first = with_text; site->first; site->first = site->first->next_with_text)
        if (!strcmp(site->first->text, site->text)) {
            site->index = site->first->index;
            return;
        }
    site->first = site, site->next_with_text = with_text;
    site->index = with_text ? with_text->index + 1 : 1;
    with_text = site;
}

const Site *newest_with_text(void) { return with_text; }

Site *site_at(const uint32_t *path, int length, int line) {
    size_t nbytes = sizeof *path * (size_t)length;
    Site **bucket = &sites[(unsigned)(line + 61 * length) % BUCKETS], *site;
    lock();
    for (site = *bucket; site; site = site->next)
        if (site->line == line && site->length == length && !memcmp(site->path, path, nbytes))
            break;
    if (!site && (site = calloc(1, sizeof(Site) + nbytes))) {
        site->path = memcpy(site + 1, path, nbytes), site->length = length, site->line = line;
        write_text(site), number_text(site);
        site->next = *bucket, *bucket = site;
    }
    unlock();
    return site ? site : &NOWHERE;
}

static inline Entry *_Atomic *bucket_of(const char *instruction) {
    return &entries[(uintptr_t)instruction / 2 % BUCKETS];
}

__attribute__((noinline)) static const Site *look_up(Frame *frame) {
    PyCodeObject *code = code_of(frame);
    uint32_t path[MOST_LETTERS];
    int length = (int)Py_MIN(PyUnicode_GET_LENGTH(code->co_filename), MOST_LETTERS);
    for (int at = 0; at < length; at++) path[at] = PyUnicode_READ_CHAR(code->co_filename, at);
    const Site *site = NULL;
    if (owner_of(path, length) != LIBRARY)
        site = site_at(path, length, PyCode_Addr2Line(code, offset_of(frame)));
    lock();
    Entry *entry = spare_entries ? spare_entries : calloc(1, sizeof(Entry));
    if (entry) {
        Entry *_Atomic *bucket = bucket_of(instruction_of(frame));
        spare_entries = entry->next;
        entry->site = site, entry->instruction = instruction_of(frame), entry->next = *bucket;
        *bucket = entry;
    }
    unlock();
    return site;
}

static destructor free_code;

/* Other code may come to lie where this was. A frame that has not begun is one before its start. */
static void forget_code(PyObject *object) {
    const char *first = (const char *)_PyCode_CODE((PyCodeObject *)object) - 2;
    Py_ssize_t units = Py_SIZE(object) + 1;
    lock();
    for (Py_ssize_t at = 0; at < units && at < BUCKETS; at++)
        for (Entry *_Atomic *link = bucket_of(first + 2 * at), *entry; (entry = *link);) {
            if (entry->instruction < first || entry->instruction >= first + 2 * units) {
                link = &entry->next;
                continue;
            }
            *link = entry->next;
            entry->instruction = NULL, entry->next = spare_entries, spare_entries = entry;
        }
    unlock();
    free_code(object);
}

/* Python 3.11 has no watchers of code, and a weak reference could be made only with the GIL. */
void watch_code(void) {
    free_code = PyCode_Type.tp_dealloc, PyCode_Type.tp_dealloc = forget_code;
    pthread_atfork(lock, unlock, unlock);
}

static inline const Site *site_of(PyThreadState *state) {
    uint64_t made = atomic_load_explicit(&calls_made, memory_order_relaxed);
    atomic_store_explicit(&calls_made, made + 1, memory_order_relaxed);
    for (Frame *frame = *innermost_of(state); frame; frame = frame->previous) {
        if (!code_of(frame)) continue;
        const Entry *entry = *bucket_of(instruction_of(frame));
        while (entry && entry->instruction != instruction_of(frame)) entry = entry->next;
        const Site *site = entry ? entry->site : look_up(frame);
        if (!site) continue;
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
