"""Hashes of data, and of rulloss's own source. They are the same under every version of Python."""

import ast
import hashlib
import json
import threading
from functools import cache
from pathlib import Path

import numpy as np

_HOME = Path(__file__).parent
# Python 3.11 raises a SystemError if two threads build syntax trees at once.
_PARSING = threading.Lock()
# `causal` under `mse` is the pilot that labels censored units, whatever a run's own model and loss.
_TRAINING_CODE = (
    *("parameters.py", "data/*.py", "losses/loss.py", "losses/readout.py", "training/*.py"),
    *("models/model.py", "models/causal.py", "scoring/calibration.py", "scoring/assessment.py"),
)


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
    return hashed.hexdigest()[:20]


def _without_prose(source: str) -> list[ast.stmt]:
    with _PARSING:
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return tree.body


def _outline(node: object) -> object:
    """A syntax tree as lists. Versions of Python print one differently, and add fields that older code leaves empty."""
    if isinstance(node, list):
        return [_outline(each) for each in node]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(part for part in map(_outline, node.values) if part != "''")]
    if isinstance(node, ast.AST):
        fields = [[name, _outline(value)] for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return node


def statements_behind(source: str, name: str) -> list[ast.stmt]:
    """One definition with all that it can reach in its file, but not its neighbours, comments or docstrings."""
    body = _without_prose(source)
    unused = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if name not in unused:
        return body
    used = [node for node in body if node not in unused.values()] + [unused.pop(name)]
    for statement in used:
        used += [unused.pop(n.id) for n in ast.walk(statement) if isinstance(n, ast.Name) and n.id in unused]
    return used


def definition_digest(source: str, name: str) -> str:
    return digest(_outline(statements_behind(source, name)))


def _files_digest(*patterns: str) -> str:
    files = sorted(file for pattern in patterns for file in _HOME.glob(pattern))
    return digest([_outline(_without_prose(file.read_text("utf-8"))) for file in files])


@cache
def training_code_digest() -> str:
    """What every run depends on."""
    return digest(
        _files_digest(*_TRAINING_CODE), definition_digest((_HOME / "losses/pointwise.py").read_text("utf-8"), "mse")
    )


@cache
def built_in_code_digest() -> str:
    """What any run can depend on: the trainer, and every built-in loss and model."""
    return digest(training_code_digest(), _files_digest("losses/*.py", "models/*.py"))
