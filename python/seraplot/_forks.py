"""Keeping a fork from copying a half-changed model, or a lock whose owner does not exist in the child."""

from __future__ import annotations

import os
from threading import RLock, local
from weakref import WeakSet


class _Gate:
    """Each thread has a lock of its own, so they never wait for each other here. A fork takes them all."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Closed by a waiting fork, which a busy thread could otherwise overtake for ever.
        self._entrance = RLock()
        self._thread = local()
        self._locks: WeakSet[RLock] = WeakSet()
        self._taken: list[RLock] = []

    def lock_of_thread(self) -> RLock:
        with self._entrance:
            if not hasattr(self._thread, "lock"):
                self._thread.lock = RLock()
                self._locks.add(self._thread.lock)
        lock: RLock = self._thread.lock
        return lock

    def close(self) -> None:
        self._entrance.acquire()
        self._taken.append(self._entrance)
        for lock in list(self._locks):
            lock.acquire()
            self._taken.append(lock)

    def open(self) -> None:
        taken, self._taken = self._taken, []
        for lock in reversed(taken):
            lock.release()


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)


def postponed() -> RLock:
    """A context whose end any fork waits for. Do not nest it, or run code in it that may wait for a fork."""
    return _gate.lock_of_thread()
