"""Inter-process locks.

They use flock. SQLite's own POSIX locks are released when the process closes any descriptor of
the file, as copying the directory does.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from ntnindex._files.atomic import translate_os_errors
from ntnindex._files.layout import CATALOG_LOCK_FILE, TURNSTILE_LOCK_FILE, WRITER_LOCK_FILE
from ntnindex.errors import BusyError

WRITER_TIMEOUT = 3.0  # seconds that a writer waits for one in another process
CATALOG_TIMEOUT = 120.0  # seconds that a commit and a catalog read wait for each other
_POLL_INTERVAL = 0.001


@dataclass
class _WriterQueue:
    lock: threading.Lock = field(default_factory=threading.Lock)
    owner: int | None = None


_queues: WeakValueDictionary[tuple[int, Path], _WriterQueue] = WeakValueDictionary()
_queues_lock = threading.Lock()


def make_busy_error(directory: Path) -> BusyError:
    return BusyError(f"another process is writing to {directory}; try again when it has finished")


@contextmanager
def lock_writer(directory: Path) -> Iterator[None]:
    """Become the only writer. Threads queue without a timeout; the lock ends with its process."""
    import filelock  # slow to import, and readers do not need it

    with _queues_lock:  # a forked child must not wait for a thread of its parent
        queue = _queues.setdefault((os.getpid(), directory), _WriterQueue())
    if queue.owner == threading.get_ident():
        raise BusyError(
            f"this thread is already writing to {directory}: a progress callback or an iterable "
            f"of rows may read the collection, but not change it"
        )
    with queue.lock, ExitStack() as stack:
        queue.owner = threading.get_ident()
        stack.callback(setattr, queue, "owner", None)
        file_lock = filelock.FileLock(directory / WRITER_LOCK_FILE)
        with translate_os_errors("lock", directory):
            try:
                file_lock.acquire(WRITER_TIMEOUT, poll_interval=_POLL_INTERVAL)
            except filelock.Timeout:
                raise make_busy_error(directory) from None
        stack.callback(file_lock.release)
        yield


@contextmanager
def lock_catalog(directory: Path, exclusive: bool) -> Iterator[None]:
    """Hold the readers-writer lock of one catalog transaction.

    Readers pass the turnstile and a commit holds it, so overlapping readers cannot starve a commit.
    """
    with ExitStack() as stack:
        with ExitStack() as turnstile:
            turnstile.enter_context(_flock(directory / TURNSTILE_LOCK_FILE, exclusive))
            stack.enter_context(_flock(directory / CATALOG_LOCK_FILE, exclusive))
        yield


@contextmanager
def _flock(path: Path, exclusive: bool) -> Iterator[None]:
    """filelock has no shared mode, and creates files, which a reader must not."""
    if sys.platform == "win32":  # SQLite's locks belong to a handle there, and suffice
        yield
        return
    import fcntl

    if not exclusive and not os.access(path, os.R_OK):  # no commit of this version has run
        yield
        return
    with ExitStack() as stack:
        with translate_os_errors("lock", path):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT if exclusive else os.O_RDONLY, 0o666)
            stack.callback(os.close, descriptor)
            mode, deadline = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH, None
            while True:
                try:
                    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    deadline = deadline or time.monotonic() + CATALOG_TIMEOUT
                    if time.monotonic() > deadline:
                        raise make_busy_error(path.parent) from None
                    time.sleep(_POLL_INTERVAL)
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares it
        yield
