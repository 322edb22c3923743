"""Running shard functions: on local processes that may crash, on Dask, or on the caller's executor."""

import concurrent.futures as futures
import contextlib
import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import threadpoolctl

from hfspeech import gc_pause
from hfspeech.errors import HfspeechError, RunError, import_extra

RESUME = "Run the same command again to go on from the finished shards."
CRASHED = object()  # the result of a task that killed its worker even when it ran alone
_QUEUE_ELSEWHERE = 4096
_QUEUE_MEANWHILE = 8  # tasks for each worker, to last while the parent is busy
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


class Pool(contextlib.AbstractContextManager["Pool"]):
    def __init__(
        self, workers: int | None, scheduler: str | None = None, executor: futures.Executor | None = None
    ) -> None:
        if workers is not None and workers < 1:
            raise HfspeechError(f"--workers must be at least 1, not {workers}.")
        if scheduler and executor:
            raise HfspeechError("Pass either scheduler or executor, not both.")
        self._workers = workers or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
        self._is_users_number = workers is not None
        self._client = None
        if scheduler:
            try:
                self._client = import_extra("distributed", "dask", "--scheduler").Client(
                    scheduler, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise HfspeechError(f"Cannot reach the Dask scheduler ({error}). Check its address.") from None
            executor = self._client.get_executor(pure=False)  # a pure one would merge calls that look alike
        self._given = executor
        self._local: futures.ProcessPoolExecutor | None = None
        self._size = 0

    def __exit__(self, *_: object) -> None:
        self.restart()
        if self._client is not None:
            self._client.close()

    @property
    def is_local(self) -> bool:
        return self._given is None

    @property
    def forks(self) -> bool:
        """Forked workers start with the imports and the kernels loaded, and need no `__main__` guard."""
        return self.is_local and sys.platform == "linux"

    def by_default_at_most(self, workers: int) -> None:
        if not self._is_users_number and workers < self._workers:
            self._workers = workers
            self.restart()

    def restart(self) -> None:
        """Stop the local workers. The next task starts new ones."""
        if self._local is not None:
            self._tell_to_stop.send(None)  # shutdown alone would wait for the running shards
            self._local.shutdown(cancel_futures=True)
            self._local = None

    def _executor(self, tasks: int) -> futures.Executor:
        if self._given is not None:
            return self._given
        if self._local is None or self._size < min(tasks, self._workers):
            self.restart()
            context = multiprocessing.get_context("fork" if self.forks else "spawn")
            self._size = min(tasks, self._workers)
            stop, self._tell_to_stop = context.Pipe(duplex=False)
            self._local = futures.ProcessPoolExecutor(self._size, context, _start_worker, (stop,))
            # A forked worker must not free its parent's garbage, which may wait for threads that only the parent has.
            with gc_pause.hiding_the_heap():
                self._local.submit(int)  # which forks them all
        return self._local

    def results(
        self,
        function: Callable[..., Any],
        tasks: Sequence[tuple[Any, ...]],
        at_once: int | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Each task's index and result, as it finishes. `meanwhile` runs here, once the first tasks are under way."""
        window = min(at_once or len(tasks), 2 * self._workers if self.is_local else _QUEUE_ELSEWHERE)
        if meanwhile and self.is_local and window >= self._workers:
            window = _QUEUE_MEANWHILE * self._workers
        waiting, suspects = deque(range(len(tasks))), deque[int]()
        running: dict[futures.Future[Any], int] = {}
        try:
            while waiting or suspects or running:
                alone = bool(suspects) and not running
                try:
                    queue, room = (suspects, 1) if suspects else (waiting, window)
                    while queue and len(running) < room:
                        running[self._executor(len(tasks)).submit(function, *tasks[queue[0]])] = queue[0]
                        queue.popleft()
                    if meanwhile:
                        meanwhile()
                        meanwhile = None
                    for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                        result = future.result()
                        yield running.pop(future), result
                except futures.BrokenExecutor:
                    if not self.is_local:
                        raise
                    # Any task in flight may be to blame, so each is run again on its own.
                    self.restart()
                    lost, running = sorted(running.values()), {}
                    if alone and lost:
                        yield lost[0], CRASHED
                    else:
                        suspects.extend(lost)
        except (HfspeechError, OSError):
            raise
        except Exception as error:
            if self.is_local and not isinstance(error, MemoryError):
                raise
            raise RunError(f"A worker failed: {type(error).__name__}: {error}. {RESUME}") from error
        finally:
            for future in running:
                future.cancel()

    def each(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], **options: Any
    ) -> Iterator[tuple[int, Any]]:
        """Like `results`, for tasks that decode nothing, so that no row can be to blame for a crash."""
        for index, result in self.results(function, tasks, **options):
            if result is CRASHED:
                raise RunError(f"A worker died. Is memory short? {RESUME}")
            yield index, result

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return dict(self.results(function, [arguments]))[0]


def _start_worker(stop: Connection) -> None:
    import pyarrow

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    threadpoolctl.threadpool_limits(1)
    pyarrow.set_cpu_count(1)
    _keep_freed_memory()
    threading.Thread(target=_exit_when_told, args=(stop,), daemon=True).start()


def _keep_freed_memory() -> None:
    """glibc would hand each clip's buffers back to the kernel, and faulting them in again costs more than the FFT."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 128)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


def _exit_when_told(stop: Connection) -> None:
    """Also when the parent dies, or a killed run's workers would hold its folder's lock for ever."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel, stop])
        os._exit(1)
