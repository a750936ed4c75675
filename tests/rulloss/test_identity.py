"""Promise 9: two runs share an id only if they compute the same thing."""

import gc
import importlib
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rulloss
from rulloss import fingerprint
from rulloss.errors import UserError
from rulloss.losses.loss import LOSSES
from rulloss.plugins.identity import identity
from rulloss.plugins.sending import pickled
from rulloss.study.packs import Room, packs_of
from tests.helpers import plan_of, result_of, small_fleet

HEAD = "import dataclasses, enum, functools, os, pathlib, re, numpy, torch, rulloss\n"
LOSS = "@rulloss.loss\n{}def mine(prediction, target):\n    d = prediction - target\n    return {}\n"
# Far beyond the errors on which a loss is tried out, so that only a look at the code and its values can notice X.
FAR = "d.square() + (d.abs() - 1e6 * {}).relu()"
DECORATOR = """
def scaled(by):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(prediction, target):
            return function(prediction, target) + (target - 1e6 * by).relu()
        return wrapper
    return decorate
"""
READ = "int(pathlib.Path(__file__).with_name('k').read_text())"
CLASS = "class K:\n    {}\n"
EDITS = {
    "body": LOSS.format("", FAR.format("X")),
    "body under a decorator of its own": DECORATOR + LOSS.format("@scaled(1)\n", FAR.format("X")),
    "body under a library's decorator": LOSS.format("@torch.enable_grad()\n", FAR.format("X")),
    "a decorator's argument": DECORATOR + LOSS.format("@scaled(X)\n", "d.square()"),
    "a global from the environment": "K = float(os.environ['KNOB'])\n" + LOSS.format("", FAR.format("K")),
    "a global set after the definition": "K = {}\n" + LOSS.format("", FAR.format("K['a']")) + "K['a'] = X",
    "a tensor": "K = torch.zeros(5000)\nK[2500] = float(os.environ['KNOB'])\n" + LOSS.format("", FAR.format("K.sum()")),
    "an array": "K = numpy.full(3, float(os.environ['KNOB']))\n" + LOSS.format("", FAR.format("K[0]")),
    "a set": "K = {'a', 'b', 'c' * X}\n" + LOSS.format("", FAR.format("len(K)")),
    "a partial": "K = functools.partial(max, X)\n" + LOSS.format("", FAR.format("K(1)")),
    "a cached helper": "@functools.cache\ndef k(): return X\n" + LOSS.format("", FAR.format("k()")),
    "a helper's default": "def k(by=X): return by\n" + LOSS.format("", FAR.format("k()")),
    "a keyword's name": "K = 1\n" + LOSS.format("", FAR.format("len(dict(aX=1))")),
    "a comprehension": "K = X\n" + LOSS.format("", FAR.format("sum(K for _ in 'ab')")),
    "a property": CLASS.format("by = property(lambda _: X)") + LOSS.format("", FAR.format("K().by")),
    "a dataclass": "@dataclasses.dataclass\n"
    + CLASS.format("by: int")
    + "k = K(X)\n"
    + LOSS.format("", FAR.format("k.by")),
    "an enum": "class K(enum.Enum):\n    BY = X\n" + LOSS.format("", FAR.format("K.BY.value")),
    "a module of torch": "K = torch.nn.Softplus(X)\n" + LOSS.format("", FAR.format("K(d * 0)")),
    "a function beside it": "from helper import k\n" + LOSS.format("", FAR.format("k()")),
    "a module beside it": "import helper\n" + LOSS.format("", FAR.format("helper.k()")),
    "a package beside it": "import kit.inner\n" + LOSS.format("", FAR.format("kit.inner.K")),
    "a file read at each call": LOSS.format("", "d.square() * int(pathlib.Path(__file__).with_name('k').read_text())"),
    "the environment read at each call": LOSS.format("", "d.square().clamp(max=1e4 * int(os.environ['KNOB']))"),
    "a built-in loss wrapped": (
        "@functools.wraps(rulloss.losses.mse)\n"
        f"def mine(prediction, target):\n    d = prediction - target\n    return {FAR.format('X')}\n"
        "mine.__name__ = 'mine'\nrulloss.loss(mine)"
    ),
}


def written(folder, source, x=2):
    (folder / "kit").mkdir(exist_ok=True)
    files = {"mine.py": HEAD + source, "helper.py": "def k(): return X", "kit/inner.py": "K = X", "k": "X"}
    for name, text in (files | {"kit/__init__.py": ""}).items():
        (folder / name).write_text(text.replace("X", str(x)))
    return folder / "mine.py"


def plan_with(file, **study):
    return plan_of(small_fleet(units=6), plugins=[file], **{"losses": ["mine"]} | study)


@pytest.mark.parametrize("edit", EDITS)
def test_a_loss_keeps_its_id_until_something_that_it_uses_changes(tmp_path, monkeypatch, edit):
    def run_id(x):
        monkeypatch.setenv("KNOB", str(x))
        return plan_with(written(tmp_path, EDITS[edit], x)).runs[0].run_id

    assert run_id(2) == run_id(2) != run_id(3)


def ids_in(folder):
    return [plan_with(file).runs[0].run_id for file in sorted(Path(folder).glob("*/mine.py"))]


def test_ids_are_the_same_in_another_process_with_other_string_hashes(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOB", "2")
    for number, source in enumerate(EDITS.values()):
        (folder := tmp_path / str(number)).mkdir()
        written(folder, source)
    code = f"import runpy; print(*runpy.run_path({__file__!r})['ids_in']({str(tmp_path)!r}))"
    elsewhere = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert elsewhere.decode().split() == ids_in(tmp_path) != []


def test_comments_docstrings_and_unused_values_leave_the_id_as_it_is(tmp_path):
    plain = LOSS.format("", "d.square()")
    adorned = "UNUSED = 3\n\n# About it.\n" + plain.replace(":\n", ':\n    """About it."""\n\n')
    assert len({plan_with(written(tmp_path, each)).runs[0].run_id for each in (plain, adorned)}) == 1


def test_two_losses_from_one_factory_are_two_runs(tmp_path):
    source = """
        def make(name, q):
            def inner(prediction, target):
                return torch.maximum(q * (target - prediction), (q - 1) * (target - prediction))
            inner.__name__ = name
            rulloss.loss(inner)
        make("q10", 0.1)
        make("q90", 0.9)
    """
    low, high = plan_with(
        written(tmp_path, textwrap.dedent(source)), losses=["q10", "q90"], settings={"epochs": 30}
    ).runs
    assert low.run_id != high.run_id
    assert result_of(low).prediction.mean() < result_of(high).prediction.mean() - 5


@pytest.mark.parametrize("uses", ["helper.k()", READ, f"({READ} if self.training else 1)"])
def test_a_model_retrains_when_what_it_uses_changes(tmp_path, uses):
    source = f"""
        import helper
        @rulloss.model
        class Mine(torch.nn.Linear):
            def __init__(self, n_inputs):
                super().__init__(n_inputs, 1)
            def forward(self, inputs):
                return super().forward(inputs * {uses})[..., 0]
    """

    def run_id(x):
        file = written(tmp_path, textwrap.dedent(source), x)
        return plan_with(file, losses=["mse"], settings={"model": "Mine"}).runs[0].run_id

    assert run_id(2) == run_id(2) != run_id(3)


def test_a_module_imported_inside_a_function_counts_too(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "imported_late.py").write_text("K = 2")

    def mine():
        import imported_late

        return imported_late.K

    before = identity(mine)
    monkeypatch.setattr(sys.modules["imported_late"], "K", 3)
    assert identity(mine) == identity(mine) != before


def test_what_cannot_be_looked_into_is_never_taken_for_the_same():
    opaque = (each for each in "ab")
    assert len({identity(lambda: opaque) for _ in range(2)}) == 2


@pytest.mark.parametrize("edit", ["a module beside it", "a package beside it", "a cached helper"])
def test_a_worker_needs_no_file_of_a_plugin(tmp_path, edit):
    source = EDITS[edit].replace("d.square() + (d.abs() - 1e6 *", "(d *")
    sent = pickled(plan_with(written(tmp_path, source.replace(".relu()", ".square()"), 3)).runs[0].run.loss)
    shutil.rmtree(tmp_path)
    assert pickle.loads(sent).bound(1)(torch.tensor([2.0]), torch.tensor([0.0])).item() == 36


def test_plugins_in_two_folders_each_get_their_own_helper_of_one_name(tmp_path):
    files = []
    for name, x in (("low", 2), ("high", 3)):
        (tmp_path / name).mkdir()
        source = "from helper import k\n" + LOSS.format("", "k() * d.square()").replace("mine", name)
        files.append(written(tmp_path / name, source, x))
    plan = plan_of(small_fleet(), plugins=files, losses=["low", "high"])
    assert [each.run.loss.bound(1)(torch.ones(1), torch.zeros(1)).item() for each in plan.runs] == [2, 3]


def test_a_helper_that_cannot_be_pickled_is_imported_by_the_worker(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "locking.py").write_text("import threading\nlock = threading.Lock()\nK = 4")
    file = written(tmp_path, "import locking\n" + LOSS.format("", "locking.K * d.square()"))
    [one], [again] = (plan_with(file).runs for _ in range(2))
    assert one.run_id == again.run_id
    assert pickle.loads(pickled(one.run.loss)).bound(1)(torch.ones(1), torch.zeros(1)).item() == 4


def test_a_module_edited_since_its_import_is_sent_as_it_is_in_memory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_since.py").write_text("def k(): return 2")
    sent = pickled(importlib.import_module("edited_since").k)
    (tmp_path / "edited_since.py").write_text("def k(): return 333")
    del sys.modules["edited_since"]
    assert pickle.loads(sent)() == 2


def test_two_plugins_may_not_give_one_name_to_two_losses(tmp_path):
    one = written(tmp_path, LOSS.format("", "d.square()"))
    (other := tmp_path / "other.py").write_text(HEAD + LOSS.format("", "d.abs()"))
    with pytest.raises(UserError, match=r"Both .*mine.py and .*other.py register the loss mine"):
        plan_of(small_fleet(), plugins=[one, other])


def test_planning_leaves_the_callers_random_numbers_alone(tmp_path):
    file = written(tmp_path, "torch.manual_seed(5)\n" + LOSS.format("", "d.square()"))
    before = torch.manual_seed(123).get_state()
    packs_of(plan_with(file).runs, Room("cpu", 1))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The digests of the trainer and of all built-in code, after an edit to a copy of the package."""
    home = shutil.copytree(Path(rulloss.__file__).parent, tmp_path / "rulloss")
    monkeypatch.setattr(fingerprint, "_HOME", home)
    digests = fingerprint.training_code_digest, fingerprint.built_in_code_digest

    def after(file="losses/pointwise.py", old="", new=""):
        text = (home / file).read_text("utf-8")
        assert old in text
        (home / file).write_text(text.replace(old, new), "utf-8")
        for each in digests:
            each.cache_clear()
        return np.array([each() for each in digests])

    yield after
    for each in digests:
        each.cache_clear()


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("losses/loss.py", "float(v) / unit", "float(v)", [True, True]),
        ("models/causal.py", "alpha=0.5", "alpha=1", [True, True]),
        ("losses/pointwise.py", 'mean."""\n    return (', 'mean."""\n    return 2 * (', [True, True]),
        ("losses/pointwise.py", "z + functional", "z - functional", [False, True]),
        ("models/lstm.py", "[:, -1]", "[:, -2]", [False, True]),
        ("losses/loss.py", "The trainer counts", "It counts", [False, False]),
    ],
)
def test_the_trainer_covers_the_binding_of_a_loss_and_the_pilot_and_workers_must_match_in_all(
    edited, file, old, new, changes
):
    assert list(edited() != edited(file, old, new)) == changes


def test_threads_can_hash_code_at_once():
    def hashed(depth):
        return hashed(depth - 1) if depth else fingerprint.definition_digest(LOSSES["huber"].text, "huber")

    # Another thread gets its turn whenever the collector runs, as it does in the middle of a parse.
    gc.callbacks.append(pause := lambda *_: time.sleep(1e-4))
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(hashed, range(200)))) == 1
    finally:
        gc.callbacks.remove(pause)


def other_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 16)]
    found += Path.home().glob(".pyenv/versions/3.1[1-9]*/bin/python")
    asked = (subprocess.run([each, "-V"], capture_output=True, text=True) for each in filter(None, found))
    return {done.stdout: done.args[0] for done in asked if not done.returncode and sys.version[:4] not in done.stdout}


def test_every_version_of_python_gives_the_built_in_code_one_digest():
    if not (others := other_pythons()):
        pytest.skip("no other version of Python is installed")
    # They need not have NumPy, and no array is hashed.
    code = (
        "import sys, types; sys.modules['numpy'] = types.SimpleNamespace(ndarray=bytes)\n"
        "from rulloss.fingerprint import *\n"
        "print(built_in_code_digest(), definition_digest(sys.stdin.read(), 'huber'))"
    )
    source = LOSSES["huber"].text
    expected = [fingerprint.built_in_code_digest(), fingerprint.definition_digest(source, "huber")]
    for python in others.values():
        printed = subprocess.check_output(
            [python, "-B", "-c", code], input=source, cwd=fingerprint._HOME.parent, text=True
        )
        assert printed.split() == expected, python
