"""Hashes of the data and the code that decide a run's result."""

import ast
import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

_TRAINING_CODE = ("sequences.py", "training/*.py", "preparation/*.py")


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
    return hashed.hexdigest()[:20]


def _without_prose(source: str) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return tree


def definition_digest(source: str, name: str) -> str:
    """One definition with all that it can reach in its file. Its neighbours, comments and docstrings don't count."""
    body = _without_prose(source).body
    unused = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if name not in unused:
        return digest([ast.unparse(node) for node in body])
    used = [node for node in body if node not in unused.values()] + [unused.pop(name)]
    for statement in used:
        used += [unused.pop(n.id) for n in ast.walk(statement) if isinstance(n, ast.Name) and n.id in unused]
    return digest([ast.unparse(node) for node in used])


@cache
def training_code_digest() -> str:
    files = sorted(file for pattern in _TRAINING_CODE for file in Path(__file__).parent.glob(pattern))
    return digest([ast.unparse(_without_prose(file.read_text("utf-8"))) for file in files])
