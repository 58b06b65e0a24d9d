"""Which thread does what. Only the caller's thread touches the caller's objects.

It may hold a lock that they need, as h5py's is held during `items()`, and they may be bound to it.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Event, Thread, current_thread, main_thread
from typing import Any, TypeVar

from .._types import Progress, T

Result = TypeVar("Result")


def overlapped(items: Iterator[T], consume: Callable[[Iterator[T], Progress], Result]) -> Result:
    """`consume(items, poll)` on a helper thread, while this thread produces the items, one ahead.

    `poll` raises once the result is no longer wanted. Given to a native call as its progress, it stands in
    for the signals that only the main thread gets.
    """
    wanted: SimpleQueue[bool] = SimpleQueue()
    offered: SimpleQueue[T | None] = SimpleQueue()
    outcome: SimpleQueue[Result | BaseException] = SimpleQueue()
    abandoned = Event()

    def take() -> T | None:
        wanted.put(True)
        return offered.get()

    def poll(*_: object) -> None:
        if abandoned.is_set():
            raise InterruptedError

    def work() -> None:
        try:
            outcome.put(consume(iter(take, None), poll))
        except BaseException as error:
            outcome.put(error)
        wanted.put(False)

    # An executor would refuse work once the main thread has ended.
    helper = Thread(target=work, name="seraplot-pass", daemon=True)
    # Garbage collection runs on any thread, and freeing an h5py object takes h5py's lock.
    if holds_h5py_lock() or not _starts(helper):
        return consume(items, poll)
    try:
        for item in items:
            if not wanted.get():
                break
            offered.put(item)
        offered.put(None)
        if isinstance(result := outcome.get(), BaseException):
            raise result
        return result
    finally:
        abandoned.set()
        offered.put(None)
        helper.join()


def _starts(thread: Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:
        # Python 3.12 starts no thread during shutdown, and a process may be at its limit.
        return False
    return True


def interruptible(blocks: Iterator[T]) -> Iterator[T]:
    """`blocks`, and KeyboardInterrupt if their reader has swallowed one.

    Ctrl-C is raised at the first Python code after a long read. In netCDF4 that is under a bare `except`,
    and in h5py it is the callback of a weak reference.
    """
    while True:
        with _noticing_ctrl_c():
            block = next(blocks, None)
        if block is None:
            return
        yield block


@contextmanager
def _noticing_ctrl_c() -> Iterator[None]:
    """Through the wakeup descriptor: a handler of ours would displace native ones, as polars has."""
    from socket import socketpair

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler or current_thread() != main_thread():
        yield
        return
    receiver, sender = socketpair()
    with receiver, sender:
        receiver.setblocking(False)
        sender.setblocking(False)
        previous, arrived = -1, b""
        try:
            previous = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
            yield
        finally:
            signal.set_wakeup_fd(previous)
            with suppress(OSError):
                arrived = receiver.recv(1 << 16)
                if previous != -1:
                    # An event loop learns of its signals there.
                    os.write(previous, arrived)
    if signal.SIGINT in arrived:
        raise KeyboardInterrupt


def holds_h5py_lock() -> bool:
    """Whether this thread is within h5py's `items`, `values` or `visititems`. No public call tells."""
    objects = sys.modules.get("h5py._objects")
    return objects is not None and bool(objects.phil._is_owned())


def dask_scheduler(collection: Any) -> Any:
    """The current scheduler, or this thread in place of local ones that would wait for its lock."""
    from dask.base import get_scheduler
    from dask.local import get_sync

    get = get_scheduler(collections=[collection])  # type: ignore[no-untyped-call, unused-ignore]
    return get_sync if holds_h5py_lock() and not is_cluster(get) else get


def is_cluster(scheduler: Any) -> bool:
    """A local scheduler is a function; a cluster's is a method of its client."""
    return hasattr(scheduler, "__self__")


def is_lazy(value: Any) -> bool:
    """Whether it is a Dask collection, or one of xarray's that wraps one."""
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(value))


def computed(value: Any) -> Any:
    return value.compute(scheduler=dask_scheduler(value)) if is_lazy(value) else value
