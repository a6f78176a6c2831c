"""Processes that share a list of seeds, and that may crash or hang without ending the run."""

import multiprocessing
import time
from multiprocessing.connection import wait

FORK = multiprocessing.get_context("fork")  # so that the compiler is imported once; the parent never opens the GPU


def _serve(function, pipe):
    while True:
        pipe.send(function(pipe.recv()))


class Worker:
    def __init__(self, function):
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=_serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, seed):
        self.seed, self.since = seed, time.monotonic()
        self.pipe.send(seed)

    def answer(self, patience):
        "The result for its seed, or an error if there will be none, or else `None`."
        if not self.pipe.poll():
            return TimeoutError(f"no answer in {patience} s") if time.monotonic() > self.since + patience else None
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return ChildProcessError(f"the process ended with status {self.process.exitcode}")

    def stop(self):
        self.process.kill()
        self.pipe.close()


def share(function, seeds, processes, patience):
    """Yield each seed with `function(seed)`, as they finish.

    A worker whose result is an error is replaced, since a fault on a GPU spoils the whole process.
    """
    seeds, busy = iter(seeds), []

    def employ(worker=None):
        if (seed := next(seeds, None)) is not None:
            busy.append(worker := worker or Worker(function))
            worker.give(seed)
        elif worker:
            worker.stop()

    try:
        for _ in range(processes):
            employ()
        while busy:
            wait([worker.pipe for worker in busy], min(patience, 1))
            for worker in list(busy):
                if (result := worker.answer(patience)) is not None:
                    yield worker.seed, result
                    busy.remove(worker)
                    if spoilt := isinstance(result, Exception):
                        worker.stop()
                    employ(None if spoilt else worker)
    finally:
        for worker in busy:
            worker.stop()
