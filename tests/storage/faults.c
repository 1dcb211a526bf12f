/* Preloaded into a process, makes its nth change to a file fail, or kills it there.
 * It intercepts libc, so it covers both Python and SQLite. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>

enum { FAIL_ONCE, DISK_FULL, KILL };
int fault_mode, fault_call_index = -1, fault_call_count;

static int should_fail(int needs_space) {
    const int call = fault_call_count++;
    if (call == fault_call_index && fault_mode == KILL) raise(SIGKILL);
    errno = fault_mode == DISK_FULL ? ENOSPC : EIO;
    if (fault_mode != DISK_FULL) return call == fault_call_index;
    return needs_space && fault_call_index >= 0 && call >= fault_call_index;
}

#define WRAP(type, name, fails, parameters, ...)                                                  \
    type name parameters {                                                                        \
        type(*real) parameters = dlsym(RTLD_NEXT, #name);                                         \
        const int saved_errno = errno;                                                            \
        if (fails) return -1;                                                                     \
        errno = saved_errno;                                                                      \
        return real(__VA_ARGS__);                                                                 \
    }

WRAP(ssize_t, write, fd > 2 && should_fail(1), (int fd, const void *p, size_t n), fd, p, n)
WRAP(ssize_t, pwrite, should_fail(1), (int fd, const void *p, size_t n, off_t offset), fd, p, n, offset)
WRAP(ssize_t, pwrite64, should_fail(1), (int fd, const void *p, size_t n, off64_t offset), fd, p, n, offset)
WRAP(int, fsync, should_fail(0), (int fd), fd)
WRAP(int, fdatasync, should_fail(0), (int fd), fd)
WRAP(int, rename, should_fail(0), (const char *from, const char *to), from, to)
WRAP(int, unlink, should_fail(0), (const char *path), path)
