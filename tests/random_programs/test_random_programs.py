"""Random kernels mean the same after every pass, and in the simulators. `long_run.py` is the long mode."""

import json
import os
import random
import re
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from kernelnb.base.errors import OutOfResources
from kernelnb.ir import ops
from kernelnb.passes import common
from tests.random_programs import generate, long_run, numpy_tl, parse_program, workers
from tests.random_programs.differential import (
    TARGETS,
    Refused,
    check_gpu,
    check_passes,
    check_simulator,
    failure,
    shrink,
)
from tests.support.places import DISTINCT

choices = st.randoms(use_true_random=False)

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
FOUND = sorted((Path(__file__).parent / "found").glob("*.txt"))


def check_if_it_fits(check, choices, target):
    try:
        check(generate(choices, target), target)
    except (OutOfResources, Refused):
        reject()


@pytest.mark.parametrize("target", TARGETS)
@settings(seeded, max_examples=8)
@given(choices)
def test_passes_agree(target, choices):
    check_if_it_fits(check_passes, choices, target)


@pytest.mark.parametrize("target", TARGETS)
@settings(seeded, max_examples=3)
@given(choices)
def test_simulators_agree(target, choices):
    check_if_it_fits(check_simulator, choices, target)


@pytest.mark.slow
@pytest.mark.parametrize("target", DISTINCT)
def test_simulators_agree_on_every_chip(target):
    first = 10 * DISTINCT.index(target)
    result = long_run.run("simulator", range(first, first + 10), [target])
    assert not result["failed"] and result["agreed"][target] >= 7


def test_programs_beyond_triton_agree_and_are_counted():
    result = long_run.run("interpreter", long_run.BEYOND_TRITON[:6], ["gfx942"])
    assert not result["failed"] and result["beyond"] == result["agreed"].total() >= 5
    assert 0.1 < sum(long_run.program_for(seed, "sm_90").beyond_triton for seed in range(200)) / 200 < 0.5


@pytest.mark.gpu
def test_the_gpu_agrees():
    result = long_run.run("gpu", range(30), ["sm_90"])
    assert not result["failed"] and result["agreed"].total() >= 25


@pytest.mark.slow
def test_many_programs_agree_and_exercise_the_passes():
    result = long_run.run("passes", range(200), long_run.in_turn("passes"))
    idle = [name for name, count in result["fired"].items() if not count]
    assert not result["failed"] and len(idle) <= 3, idle  # in so few, one of the rarest may well not come up


def test_long_runs_add_up_and_find_rare_passes(tmp_path, monkeypatch):
    record = tmp_path / "record.json"

    def status(*words):
        return long_run.main(["passes", *words, "--record", str(record), "--commit", "test"])

    def refuse(*_):
        raise OutOfResources("no room")

    for check, words, wrong in (
        (lambda *_: {"passes.coalesce"}, ("0", "3"), False),
        (refuse, ("3", "4"), False),
        (lambda *_: 1 / 0, ("4", "6"), True),
        (lambda *_: set(), ("0", "6", "--again"), False),
    ):
        monkeypatch.setattr(long_run, "check_passes", check)
        assert status(*words) == wrong
    result = long_run.total(json.loads(record.read_text())["passes"])
    assert (result["agreed"].total(), result["refused"], +result["fired"]) == (5, [3], Counter({"passes.coalesce": 3}))
    with pytest.raises(SystemExit):
        status("5", "7")
    monkeypatch.setattr(long_run, "LONG", 5)
    assert status("6", "7") and "passes.merge_waits" in long_run.rare_passes(result)


def test_a_run_outlives_workers_that_crash_or_hang():
    def work(seed):
        return os._exit(3) if seed == 1 else time.sleep(60) if seed == 2 else 10 * seed

    results = dict(workers.share(work, range(6), 2, patience=2))
    assert "status 3" in str(results.pop(1)) and isinstance(results.pop(2), TimeoutError)
    assert results == {0: 0, 3: 30, 4: 40, 5: 50}


def test_the_numpy_evaluation_is_independent():
    assert not re.search(r"^\s*(from|import) (kernelnb|tests|\.)", Path(numpy_tl.__file__).read_text(), re.M)


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_fault_once_found(path):
    "Each file is a program that the generator found a fault with, and its name ends in the target."
    program, target = parse_program(path.read_text()), path.stem.rpartition("-")[2]
    check_passes(program, target)
    check_simulator(program, target)


@pytest.mark.gpu
@pytest.mark.parametrize("path", [path for path in FOUND if path.stem.endswith("sm_90")], ids=lambda path: path.stem)
def test_fault_once_found_on_the_gpu(path):
    check_gpu(parse_program(path.read_text()), "sm_90")


def test_a_wrong_pass_is_named_and_shrunk(monkeypatch):
    def forget_masks(kernel):
        for store in kernel.find(ops.STORE):
            store["mask"] = None

    monkeypatch.setattr(
        "tests.random_programs.differential.standard_passes", lambda target: [common.simplify, forget_masks]
    )
    candidates = (generate(random.Random(seed), "sm_80") for seed in range(200))
    program = next(p for p in candidates if len(p.lines) < 14 and failure(check_passes, p, "sm_80"))
    small = shrink(check_passes, program, "sm_80")
    assert "forget_masks" in failure(check_passes, parse_program(repr(small)), "sm_80").__notes__[0]
    assert len(small.lines) < len(program.lines)
