"""No LLVM worker goes on compiling for a parent that has ended, or has lost interest."""

import contextlib
import os
import select
import signal
import subprocess
import sys

import pytest

# Says which worker is compiling once LLVM is at work on a block that takes it minutes, and then does as the test asks.
PARENT = """
import os, signal, sys, threading, time
from kernelnb.lower.llvm_pool import POOL, Recipe, compiling_threads, run_llvm

signal.signal(signal.SIGINT, signal.default_int_handler)
recipe, count = Recipe("amdgcn-amd-amdhsa", "gfx1100", passes=()), 40000
loads = [f"%x{i} = load volatile float, ptr addrspace(3) %p" for i in range(count)]
stores = [f"store volatile float %x{i * 7919 % count}, ptr addrspace(3) %p" for i in range(count)]
module = lambda lines: "\\n".join(["define amdgpu_kernel void @k(ptr addrspace(3) %p) {", *lines, "ret void }"])
quick, slow = (lambda lines=lines: run_llvm(module(lines), "assembly", recipe) for lines in ([], loads + stores))

starter = threading.Thread(target=quick)  # the worker outlives the thread that started it
starter.start(), starter.join()
(worker,) = POOL.idle[()]
quick()
assert POOL.idle[()] == [worker]

def announce():
    while not POOL.busy:
        time.sleep(0.01)
    time.sleep(0.5)
    if sys.argv[1] == "forks" and os.fork() == 0:
        os.read(0, 1)
        os._exit(0)
    print(worker.process.pid, flush=True)

threading.Thread(target=announce).start()
try:
    if sys.argv[1] == "threads":
        with compiling_threads(3) as threads:
            for future in [threads.submit(slow) for _ in range(4)]:
                future.result()
    slow()
except KeyboardInterrupt:
    while POOL.busy:
        time.sleep(0.01)
    print("s_endpgm" in quick(), flush=True)
    os.read(0, 1)
"""


def answer(parent):
    assert select.select([parent.stdout], [], [], 20)[0], "the parent says nothing"
    return parent.stdout.readline().strip()


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="watches a grandchild, which only Linux can")
@pytest.mark.parametrize(
    "how, number",
    [("alone", signal.SIGKILL), ("alone", signal.SIGINT), ("forks", signal.SIGKILL), ("threads", signal.SIGINT)],
)
def test_the_worker_ends(how, number):
    with subprocess.Popen([sys.executable, "-c", PARENT, how], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(parent.kill)
            worker = os.pidfd_open(int(answer(parent)))
            cleanup.callback(os.close, worker)
            assert not select.select([worker], [], [], 0)[0]
            parent.send_signal(number)
            if not select.select([worker], [], [], 5)[0]:
                signal.pidfd_send_signal(worker, signal.SIGKILL)
                pytest.fail("the worker is still compiling")
            if number == signal.SIGINT:  # as in a notebook, the parent lives on and can compile again
                assert answer(parent) == b"True"
