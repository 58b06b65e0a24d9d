"""One process for each library, so that no library's threads or allocator disturb another's."""

import multiprocessing
import os
import platform
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from unittest import mock

import numpy as np
from measure import best_time, peak_growth
from peers import CONTENDERS

# These pin OpenBLAS to kernels and tiles that cost the peers a third of their speed.
UNFAIR_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
AVX2_VARIABLES = {
    "SERAPLOT_SIMD": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
# faiss bundles an OpenBLAS that takes a CPU newer than itself for one with SSE alone.
HAS_AVX512 = "X86_V4" in np.show_config(mode="dicts")["SIMD Extensions"]["found"]
LIBRARY_VARIABLES = {"faiss": {"OPENBLAS_CORETYPE": "SkylakeX"} if HAS_AVX512 else {}}
# Each has its own targets and its own published results.
MODES = ("AVX2", "AVX-512")
# Idle OpenBLAS workers spin for 100 ms, on the cores that the next library needs.
SPIN_DOWN_SECONDS = 0.12


@dataclass
class Result:
    seconds: float | None = None
    extra_bytes: int | None = None
    axes: np.ndarray | None = None
    solver: str | None = None
    error: float | None = None
    note: str = ""  # why there is no time


@dataclass(frozen=True)
class Turn:
    budget: float  # seconds of repeats
    patience: float  # a first call that takes longer earns no repeats
    time_out: float  # or any time at all
    measures_memory: bool


def fair_environment(threads=None, avx2=False):
    environment = {name: value for name, value in os.environ.items() if name not in UNFAIR_VARIABLES}
    if threads:
        environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    return environment | (AVX2_VARIABLES if avx2 else {})


@contextmanager
def own_process(environment):
    """Yields a function that makes calls in one new process. Libraries read their variables only once."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment, clear=True), ProcessPoolExecutor(1, spawn) as pool:
        yield lambda *call: pool.submit(*call).result()


def mode(avx2):
    """One of MODES. Any CPU without AVX-512 has the targets of AVX2."""
    return MODES[HAS_AVX512 and not avx2]


def cpu_name():
    """A virtual machine may give only the brand, so the family and model follow it."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if not fields.keys() >= {"model name", "cpu family", "model"}:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def conditions(avx2):
    return f"{'Held to AVX2' if avx2 else 'AVX-512' if HAS_AVX512 else 'No AVX-512'} on {cpu_name()}"


@lru_cache(maxsize=1)
def loaded(workload):
    return workload.load()


def time_contender(connection, name, workload, k, turn):
    contender = CONTENDERS[name]
    X = original = loaded(workload)

    def restore():
        nonlocal X
        if contender.overwrites_input:
            X = original.copy(order="K") if isinstance(original, np.ndarray) else original.copy()

    # Imports and thread pools belong to neither the time nor the memory.
    contender.estimator(2, workload).fit(np.random.default_rng(0).standard_normal((300, 40)))
    model = contender.estimator(k, workload)
    call = getattr(model, workload.call)
    restore()
    connection.send("ready")
    start = time.perf_counter()
    if turn.measures_memory:
        extra_bytes = peak_growth(lambda: model.fit(X))
    else:
        extra_bytes = None
        call(X)
    seconds = time.perf_counter() - start
    connection.send("warm")
    if seconds <= turn.patience:
        seconds = best_time(lambda: call(X), turn.budget, 2, restore)
    elif turn.measures_memory:
        seconds = best_time(lambda: call(X), 0.0, 1, restore)
    return Result(seconds, extra_bytes, np.asarray(model.components_), getattr(model, "solver_", None))


def serve(connection, threads):
    warnings.simplefilter("ignore")
    if threads and hasattr(os, "sched_setaffinity"):  # oneTBB reads no thread variable
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    while True:
        job = connection.recv()
        try:
            connection.send(time_contender(connection, *job))
        except Exception as error:
            connection.send(Result(note=f"{type(error).__name__}: {' '.join(str(error).split())[:80]}"))


class Workers:
    """Keeps each library's process between workloads, because some take seconds to import."""

    def __init__(self):
        self.running = {}  # (library, threads, avx2): (process, connection)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for key in list(self.running):
            self.stop(key)

    def retire(self, library):
        for key in [key for key in self.running if key[0] == library]:
            self.stop(key)

    def start(self, key):
        library, threads, avx2 = key
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, threads), daemon=True)
        environment = LIBRARY_VARIABLES.get(library, {}) | fair_environment(threads, avx2)
        with mock.patch.dict(os.environ, environment, clear=True):
            process.start()
        theirs.close()
        self.running[key] = process, ours

    def stop(self, key):
        process, connection = self.running.pop(key)
        process.kill()
        process.join()
        connection.close()

    def run(self, contender, workload, k, turn):
        key = contender.library, workload.threads, workload.avx2
        if key not in self.running:
            self.start(key)
        _, connection = self.running[key]
        time.sleep(SPIN_DOWN_SECONDS)
        connection.send((contender.name, workload, k, turn))
        try:
            while not isinstance(message := connection.recv(), Result):
                if message == "ready" and not connection.poll(turn.time_out):
                    self.stop(key)
                    return Result(note=f"stopped after {turn.time_out:.1f} s")
        except (EOFError, ConnectionError):
            self.stop(key)
            return Result(note="crashed")
        return message
