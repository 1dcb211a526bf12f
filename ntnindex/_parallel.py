"""Thread pools and progress reporting. The C core releases the GIL, so threads use every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Generic, TypeVar

from ntnindex._checks import validate_int

T = TypeVar("T")
R = TypeVar("R")
ProgressCallback = Callable[[str, int, int], object]  # (stage, done, total)

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)
_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)


def get_thread_count() -> int:
    """Return the innermost `threads` setting, else OMP_NUM_THREADS, else the number of cores."""
    if count := _thread_count.get():
        return count
    requested = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (requested.isdecimal() and int(requested)) or cores or 1


@contextmanager
def set_context(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Set the number of threads for the calls in a `with` block.

    Parameters
    ----------
    count : int or None
        At least 1. None keeps the current setting, which defaults to `OMP_NUM_THREADS` or else
        the number of cores.

    Raises
    ------
    InputError
        If `count` is not a positive integer.
    """
    count = _thread_count.get() if count is None else validate_int(count, "threads", 1)
    with set_context(_thread_count, count):
        yield


@contextmanager
def progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Report the progress of long calls in a `with` block.

    Parameters
    ----------
    callback : callable or None
        Called as `callback(stage, done, total)`. It may read the collection, and an exception
        that it raises cancels the call. None turns reporting off.
    """
    with set_context(_progress_callback, callback):
        yield


def start_progress(stage: str, total: int) -> Callable[[int], object]:
    """Begin `stage`, and return a function that reports the number of completed items."""
    callback = _progress_callback.get() or (lambda stage, done, total: None)
    callback(stage, 0, total)
    return lambda done: callback(stage, done, total)


def track_progress(items: Iterable[T], stage: str, total: int) -> Iterator[T]:
    """Yield `items`, reporting each as complete when the next is requested."""
    report = start_progress(stage, total)
    for done, item in enumerate(items, 1):
        yield item
        report(done)


class DeferredErrors(Generic[T]):
    """Ends an iterable at its first error, so that the earlier items can be processed first."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items, self._errors = items, list[Exception]()

    def __iter__(self) -> Iterator[T]:
        try:
            yield from self._items
        except Exception as error:
            self._errors.append(error)

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


def map_ordered(function: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
    """`map` on all threads, with up to `ahead` items in flight. Nested calls use one thread.

    As with `map`, if `items` raises, the results of the earlier items are yielded first.
    """
    thread_count, deferred = get_thread_count(), DeferredErrors(items)
    remaining = iter(deferred)
    head = list(islice(remaining, 2 if thread_count > 1 else 0))
    if len(head) < 2:  # a single item may use all threads itself
        yield from map(function, chain(head, remaining))
    else:
        pool = ThreadPoolExecutor(thread_count, initializer=_thread_count.set, initargs=(1,))
        pending: deque[Future[R]] = deque()
        try:
            for item in chain(head, remaining):
                pending.append(pool.submit(function, item))
                if len(pending) > max(ahead or 4 * thread_count, thread_count):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
    deferred.raise_error()


def run_concurrently(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Run multithreaded jobs two at a time, so that one's serial steps overlap another's work.

    Only the first job reports progress.
    """
    thread_count, cancelled = get_thread_count(), threading.Event()
    if thread_count == 1:
        return list(map(function, items))

    def raise_if_cancelled(stage: str, done: int, total: int) -> None:
        if cancelled.is_set():
            raise CancelledError

    def run_in_background(item: T) -> R:
        with threads(thread_count), progress(raise_if_cancelled):
            return function(item)

    with ThreadPoolExecutor(1) as pool:
        try:
            futures = [pool.submit(run_in_background, item) for item in items[1:]]
            return [function(items[0]), *(future.result() for future in futures)]
        finally:
            cancelled.set()


def iter_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items. If `items` raises, the partial batch is yielded first."""
    remaining = iter(deferred := DeferredErrors(items))
    while batch := list(islice(remaining, size)):
        yield batch
    deferred.raise_error()


def split_range(total: int, max_size: int, min_size: int = 1) -> list[slice]:
    """Split `range(total)` into one slice for each thread, of `min_size` to `max_size` items."""
    size = min(max_size, max(min_size, -(-total // get_thread_count())))
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


class ReadWriteLock:
    """Admits many readers or one writer. A waiting writer blocks new readers."""

    def __init__(self) -> None:
        self._turnstile, self._idle, self._reader_count = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        with self._turnstile, self._idle:
            self._reader_count += 1
        try:
            yield
        finally:
            with self._idle:
                self._reader_count -= 1
                self._idle.notify_all()

    @contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        with self._turnstile:
            with self._idle:
                self._idle.wait_for(lambda: not self._reader_count)
            yield
