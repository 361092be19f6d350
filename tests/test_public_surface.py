"""What an editor and a type checker show of the package."""

import inspect
import re
import subprocess
import sys
import typing
from importlib import import_module
from importlib.util import find_spec

import pytest
from test_docs import ROOT, blocks

SUBMODULES = ["evaluation", "functional", "io", "lightning", "predictions", "report", "synthetic", "tables"]
MODULES = [import_module(name) for name in ("oodis_metrics", *(f"oodis_metrics.{each}" for each in SUBMODULES))]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


SOURCES = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("oodis_metrics/**/*.py"))
CLASSES = set(re.findall(r"^class (\w+)", SOURCES, re.MULTILINE))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("oodis_metrics")


def is_record(kind):
    """A class whose constructor only lists its fields."""
    return hasattr(kind, "__dataclass_fields__") or issubclass(kind, tuple | dict)


def public_calls():
    """By name: what holds the docstring, and the function whose arguments it describes."""
    for name, thing in PUBLIC.items():
        if inspect.isfunction(thing):
            yield name, (thing, thing)
        elif inspect.isclass(thing) and is_ours(thing):
            if is_ours(thing.__init__) and not is_record(thing) and not name.endswith(("Evaluation", "FrameMetric")):
                yield name, (thing, thing.__init__)
            for member, method in vars(thing).items():
                # Lightning calls the hooks of a callback, and users do not.
                is_hook = member in dir(import_module("lightning").Callback)
                if inspect.isfunction(method) and not member.startswith("_") and not is_hook:
                    yield f"{name}.{member}", (method, method)


CALLS = dict(public_calls())


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_describes_its_arguments_and_result(name):
    documented, function = CALLS[name]
    text, signature = inspect.getdoc(documented) or "", inspect.signature(function)
    arguments = [each for each in signature.parameters if each not in ("self", "cls")]
    assert text and [each for each in arguments if not re.search(rf"^ +\**{each}:", text, re.MULTILINE)] == []
    assert signature.return_annotation in (None, "None") or "Returns:" in text


@pytest.mark.parametrize("name", CALLS)
def test_the_result_types_of_a_public_call_are_public(name):
    returned = str(inspect.signature(CALLS[name][1]).return_annotation)
    assert set(re.findall(r"\w+", returned)) & CLASSES <= set(PUBLIC)


def test_the_hints_of_the_dicts_and_of_update_resolve():
    assert {"masks", "scores", "score_map"} <= set(typing.get_type_hints(PUBLIC["Prediction"]))
    assert {"semantic_map", "image_id"} <= set(typing.get_type_hints(PUBLIC["Target"]))
    hints = typing.get_type_hints(PUBLIC["FrameMetric"].update)
    assert "Prediction" in str(hints["preds"]) and "Target" in str(hints["target"])


MISTAKES = """
OoDISInstanceAP(iou_type="boxes")
OoDISInstanceAP(protocol="cityscape")
OoDISInstanceAP(iou_typ="bbox")
OoDISInstanceAP(sync_on_comput=False)
AnomalyPixelAP(protocol="smyic")
AnomalyComponentF1(track="obstacles")
AnomalyComponentF1("obstacle", treshold=0.5)
oodis_metrics.functional.oodis_instance_ap([], [], box_format="xyhw")
oodis_metrics.functional.anomaly_pixel_ap([], [], ignore_idx=3)
from_score_map(label, 0.5, score="median")
oodis_metrics.report.plot_frame({}, {}, iou_typ="bbox")
oodis_metrics.tables.results_table({}, format="tex")
oodis_metrics.OoDISInstanceAp()
misspelt: oodis_metrics.Prediction = {"mask": label}
""".strip().splitlines()


@pytest.mark.skipif(not find_spec("mypy"), reason="needs mypy")
def test_the_readme_passes_mypy_and_each_misspelling_fails_it(tmp_path):
    right = ["import oodis_metrics", *"".join(blocks(ROOT / "README.md", "python")).splitlines()]
    (tmp_path / "program.py").write_text("\n".join([*right, *MISTAKES]))
    flags = ["--allow-untyped-defs", "--allow-untyped-calls"]
    command = [sys.executable, "-m", "mypy", *flags, tmp_path / "program.py"]
    out = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False).stdout
    lines = {int(line) for line in re.findall(r"program\.py:(\d+): error", out)}
    assert lines == set(range(len(right) + 1, len(right) + len(MISTAKES) + 1)), out
