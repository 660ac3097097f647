/* The thread that writes the program's stacks into the status file, four times a second. While
 * a trace is recorded, it also counts how long the program computes at each line.
 *
 * It takes no GIL and sends no signal, so the program runs on while its frames are read. They may
 * be freed meanwhile, so each is copied through /proc/self/mem, where a bad address is only an
 * error.
 */
#include "frames.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "stacks.h"

enum { MOST_THREADS = 4096, MOST_FRAMES = 200, NAME_LETTERS = 60 };
enum { TABLE_NBYTES = 1 << 20, STACK_NBYTES = 1 << 20, TRIES = 3 };
static const int64_t TICK_NS = 250000000, PROFILE_NS = 5000000;

typedef struct {
    char text[SAMPLE_NBYTES / 2 - 64];
    size_t used;
    uint64_t digest; /* of its frames */
    int64_t since;   /* when that last changed, or a call was made */
} Stack;

static int memory = -1;
static void *main_state;
static _Atomic int profiles; /* that are open */
_Atomic bool is_computing;

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static bool copy(void *into, const void *from, size_t nbytes) {
    return from && pread(memory, into, nbytes, (off_t)(uintptr_t)from) == (ssize_t)nbytes;
}

/* Gives its length, or -1. */
static int copy_string(uint32_t *letters, const void *string) {
    static uint32_t data[MOST_LETTERS];
    PyASCIIObject head;
    if (!copy(&head, string, sizeof head) || head.ob_base.ob_type != &PyUnicode_Type) return -1;
    int kind = (int)head.state.kind;
    if (!head.state.compact || head.length < 0 || (kind != 1 && kind != 2 && kind != 4)) return -1;
    int length = (int)Py_MIN(head.length, MOST_LETTERS);
    size_t first = head.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    if (!copy(data, (const char *)string + first, (size_t)(length * kind))) return -1;
    for (int at = 0; at < length; at++) letters[at] = PyUnicode_READ(kind, data, at);
    return length;
}

/* Of a copy, whose pointers are made safe to follow. */
static int line_of(PyCodeObject *code, int offset) {
    static union {
        PyBytesObject bytes;
        char room[TABLE_NBYTES];
    } table;
    PyBytesObject head;
    if (!copy(&head, code->co_linetable, sizeof head) || Py_TYPE(&head) != &PyBytes_Type) return 0;
    size_t nbytes = offsetof(PyBytesObject, ob_sval) + (size_t)head.ob_base.ob_size;
    if (head.ob_base.ob_size < 0 || nbytes > sizeof table - 64) return 0;
    if (!copy(&table, code->co_linetable, nbytes) || Py_TYPE(&table) != &PyBytes_Type) return 0;
    table.bytes.ob_base.ob_size = head.ob_base.ob_size;
    memset(table.room + nbytes, 0, 64);
    code->co_linetable = (PyObject *)&table;
#if PY_VERSION_HEX >= 0x030C0000
    code->_co_monitoring = NULL;
#else
    code->_co_linearray = NULL;
#endif
    return Py_MAX(PyCode_Addr2Line(code, offset), 0);
}

/* As JSON, in at most 12 bytes for each. */
static char *put_letters(char *end, const uint32_t *letters, int length) {
    for (int at = Py_MAX(length - NAME_LETTERS, 0); at < length; at++) {
        uint32_t code = letters[at];
        if (code < 0x20 || (0x7F <= code && code < 0xA0) || Py_UNICODE_IS_SURROGATE(code))
            *end++ = '?';
        else if (code < 0x7F && code != '"' && code != '\\')
            *end++ = (char)code;
        else if (code < 0x10000)
            end += sprintf(end, "\\u%04x", code);
        else
            end += sprintf(end, "\\u%04x\\u%04x", 0xD800 | ((code - 0x10000) >> 10 & 0x3FF),
                           0xDC00 | (code & 0x3FF));
    }
    return end;
}

/* Once the stack's text is nearly full, it takes only the program's own frames. */
static bool write_frame(Stack *stack, Frame *frame) {
    static uint32_t letters[MOST_LETTERS];
    char text[2 * 12 * NAME_LETTERS + 64], *end = text;
    PyCodeObject code;
    if (!copy(&code, code_of(frame), sizeof code) || Py_TYPE(&code) != &PyCode_Type) return false;
    int length = copy_string(letters, code.co_filename), first = length;
    if (length < 0) return false;
    Owner owner = owner_of(letters, length);
    if (owner != OWN && stack->used > sizeof stack->text / 2) return true;
    while (first && letters[first - 1] != '/') first--;
    end = put_letters(stpcpy(end, stack->used ? ",[\"" : "[\""), letters + first, length - first);
    end += sprintf(end, ":%d\",\"", line_of(&code, offset_of(frame)));
    if ((length = copy_string(letters, code.co_name)) < 0) return false;
    end = put_letters(end, letters, Py_MIN(length, NAME_LETTERS));
    end += sprintf(end, "\",%d]", owner);
    if (stack->used + (size_t)(end - text) < sizeof stack->text)
        stack->used = (size_t)(stpcpy(stack->text + stack->used, text) - stack->text);
    return true;
}

static bool find_innermost(Frame **frame, const void *thread) {
    PyThreadState state;
    return copy(&state, thread, sizeof state) && copy(frame, innermost_of(&state), sizeof *frame);
}

/* False if the thread has changed its frames so that they make no sense. */
static bool read_stack(Stack *stack, const void *thread, uint64_t calls, int64_t now) {
    Frame frame;
    stack->used = 0, stack->text[0] = 0;
    if (!find_innermost(&frame.previous, thread)) return false;
    for (int count = 0; frame.previous && count < MOST_FRAMES; count++)
        if (!copy(&frame, frame.previous, sizeof frame) ||
            (code_of(&frame) && !write_frame(stack, &frame)))
            return false;
    uint64_t digest = calls + 1;
    for (const char *letter = stack->text; *letter; letter++)
        digest = (digest ^ (uint8_t)*letter) * 0x9E3779B97F4A7C15u;
    if (digest != stack->digest) stack->digest = digest, stack->since = now;
    return true;
}

static bool is_alive(const void *thread) {
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    PyThreadState *each = interpreter ? PyInterpreterState_ThreadHead(interpreter) : NULL;
    for (int count = 0; each && each != thread && count < MOST_THREADS; count++)
        if (!copy(&each, &each->next, sizeof each)) return false;
    return each && each == thread;
}

/* The main thread, and the one that last made a call. */
static void take_sample(void) {
    static Stack found[2];
    const void *threads[2] = {main_state, last_caller};
    const char *call = stacks.mpi_call;
    char text[SAMPLE_NBYTES], *end = text;
    long long now = now_ns() / 1000000; /* whole, since the locale may have a decimal comma */
    end += sprintf(end, "[%lld,\"%s\"", now, call ? call : "");
    for (int at = 0; at < 1 + (threads[1] != threads[0]); at++) {
        Stack *stack = &found[at];
        int tries = is_alive(threads[at]) ? TRIES : 0;
        while (tries && !read_stack(stack, threads[at], calls_made, now)) tries--;
        if (tries) end += sprintf(end, ",[%lld,[%s]]", (long long)stack->since, stack->text);
    }
    end = stpcpy(end, "]");
    Section *section = stacks.sample;
    section->version++;
    memcpy(section + 1, text, section->nbytes = (size_t)(end - text));
    section->version++;
}

static Site *read_site(const void *thread) {
    static uint32_t path[MOST_LETTERS];
    Frame frame;
    PyCodeObject code;
    if (!is_alive(thread) || !find_innermost(&frame.previous, thread)) return NULL;
    for (int count = 0; count < MOST_FRAMES && copy(&frame, frame.previous, sizeof frame);
         count++) {
        if (!code_of(&frame)) continue;
        if (!copy(&code, code_of(&frame), sizeof code) || Py_TYPE(&code) != &PyCode_Type) break;
        int length = copy_string(path, code.co_filename), offset = offset_of(&frame), line;
        if (length >= 0 && owner_of(path, length) == LIBRARY) continue;
        if (length < 0 || offset < 0 || offset >= _PyCode_NBYTES(&code)) break;
        return (line = line_of(&code, offset)) ? site_at(path, length, line)->first : NULL;
    }
    return NULL;
}

void count_profile(int change) {
    profiles += change;
    syscall(SYS_futex, &profiles, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void *sample(void *unused) {
    stacks.sampler = (int)syscall(SYS_gettid);
    for (int64_t due = 0, now = now_ns();;) {
        if (now >= due) take_sample(), answer_questions(), due = now + TICK_NS;
        int open = profiles;
        int64_t before = now;
        struct timespec nap = {.tv_nsec = open ? PROFILE_NS : due - now};
        syscall(SYS_futex, &profiles, FUTEX_WAIT_PRIVATE, open, &nap, NULL, 0);
        now = now_ns();
        Site *site =
            open && is_computing ? read_site(last_caller ? last_caller : main_state) : NULL;
        if (site) site->ran_ns += (uint64_t)(now - before);
    }
    return NULL;
}

static void leave_child_alone(void) {
    close(memory);
    memory = -1, stacks.sample = stacks.waits = NULL, stacks.polls_mpi = false, stacks.sampler = 0;
    last_caller = NULL, profiles = 0;
}

/* With the GIL. It lasts as long as the process. */
void start_sampler(void) {
    PyThreadState *each = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
    for (; each; each = PyThreadState_Next(each))
        if (each->native_thread_id == (unsigned long)getpid()) main_state = each;
    if ((memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC)) < 0) return;
    pthread_atfork(NULL, NULL, leave_child_alone);
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_NBYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, &attributes, sample, NULL))
        pthread_setname_np(thread, "pycoll sampler");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}
