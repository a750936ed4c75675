"""What is declared for an install and for a deployment."""

import ast
import configparser
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
PACKAGES = ("rulloss", "storage", "tasks", "flows")


def test_every_library_that_is_imported_is_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    imported = set()
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                imported |= {name.partition(".")[0] for name in names}
    declared = set(map(plain, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]))
    homes = packages_distributions()
    # IPython is imported only inside a notebook.
    libraries = imported - {"IPython", *PACKAGES, *sys.stdlib_module_names}
    assert [name for name in libraries if not declared & set(map(plain, homes[name]))] == []


def test_under_systemd_errors_reach_the_journal_and_the_password_does_not():
    (unit := configparser.ConfigParser()).read(ROOT / "deploy/rulloss.service")
    assert (unit["Service"]["StandardOutput"], unit["Service"]["StandardError"]) == ("null", "journal")


def test_one_service_builds_the_image_and_the_others_wait_for_it():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    [builder] = [name for name, service in services.items() if "build" in service]

    def waits(name):
        return name == builder or any(map(waits, services[name].get("depends_on", ())))

    assert all(waits(name) for name, service in services.items() if service["image"] == "rulloss")


def test_every_documented_worker_has_its_memory_limit():
    text = (ROOT / "docs/operation.md").read_text("utf-8") + (ROOT / "deploy/compose.yaml").read_text()
    assert {"--memory-limit 0" in line for line in text.splitlines() if "dask worker" in line} == {True}


def test_the_wheel_has_one_import_name_and_every_file(tmp_path):
    copy = shutil.copytree(
        ROOT, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns(".*", "*-store", "build")
    )
    build = "from setuptools import build_meta; print(build_meta.build_wheel('..'))"
    name = subprocess.check_output([sys.executable, "-c", build], cwd=copy, text=True, stderr=subprocess.DEVNULL)
    shipped = {each for each in zipfile.ZipFile(tmp_path / name.split()[-1]).namelist() if ".dist-info" not in each}
    sources = (
        file for each in PACKAGES for file in (ROOT / each).rglob("*") if file.suffix in (".py", ".toml", ".jinja")
    )
    expected = {"rulloss/" + file.relative_to(ROOT).as_posix().removeprefix("rulloss/") for file in sources}
    assert shipped == {*expected, "rulloss/py.typed"}


def test_no_two_classes_have_one_name():
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
