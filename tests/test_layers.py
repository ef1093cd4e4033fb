"""Imports point one way, and speed work stays in the engine."""

import ast

import pytest
from support import ROOT

PACKAGE = ROOT / "jaxvdbe"
LAYERS = [
    ["version"],
    ["core"],
    ["envs"],
    ["learners", "strategies", "exact"],
    ["training"],
    ["engine"],
    ["gradients", "sweeps"],
    ["analysis"],
    ["paper"],
    ["cli"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
SPEED_WORK = {
    "optimization_barrier",
    "custom_vmap",
    "sequential_vmap",
    "xla_metadata",
    "make_jaxpr",
}


def nodes_in(folder):
    paths = list(folder.rglob("*.py"))
    assert paths
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def imports_of(folder):
    found = set()
    for node in nodes_in(folder):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found |= {prefix + alias.name for alias in node.names}
    return found


def layers_used_by(folder):
    return {name.split(".")[1] for name in imports_of(folder) if name.startswith("jaxvdbe.")}


FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


@pytest.mark.parametrize("layer", FOLDERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    others = layers_used_by(PACKAGE / layer) - {layer}
    assert {name for name in others if LEVEL[name] >= LEVEL[layer]} == set()


@pytest.mark.parametrize("layer", sorted(set(FOLDERS) - {"engine"}))
def test_speed_work_stays_in_the_engine(layer):
    names = {getattr(node, "attr", getattr(node, "id", None)) for node in nodes_in(PACKAGE / layer)}
    assert not names & SPEED_WORK
    inner = {x for x in imports_of(PACKAGE / layer) if x.startswith("jaxvdbe.engine.")}
    assert not {x for x in inner if x.split(".")[2] in ("xla", "cuda")}


@pytest.mark.parametrize("backend", ["xla", "cuda"])
def test_a_back_end_knows_no_rule_and_no_task(backend):
    assert layers_used_by(PACKAGE / "engine" / backend) <= {"core", "engine", "training"}


def test_tests_do_not_import_each_other():
    assert not {name for name in imports_of(ROOT / "tests") if name.startswith("test_")}
