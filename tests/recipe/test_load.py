import subprocess
import sys

import pytest

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Span
from orchestrator.recipe.load import find_recipes, load_recipes, recipe_name
from orchestrator.recipe.model import Recipe
from tests.recipe.writing import SMALLEST, load, refused, with_model, write

RULES = (
    SMALLEST
    + """\
precision:
  default: fp16
  auto: true
  overrides:
    - {op: Softmax, precision: fp32}
    - {name: "head*", precision: bf16}
"""
)


def test_the_smallest_recipe_takes_defaults(tmp_path):
    (loaded,) = load_recipes(write(tmp_path))
    assert (loaded.path, loaded.base, loaded.row, loaded.modified) == (tmp_path / "flow.yaml", tmp_path, None, False)
    assert (loaded.recipe.name, loaded.recipe.precision.mode) == ("flow", "strongly-typed")
    assert loaded.code_keys() == []


@pytest.mark.parametrize("settings", [(), ("precision.mode=fp32",), ("model.shapes.x=1x3",)])
def test_a_recipe_survives_json(tmp_path, settings):
    recipe = load(tmp_path, RULES, *settings)
    assert Recipe.model_validate_json(recipe.model_dump_json()).model_dump() == recipe.model_dump()


def test_loading_imports_nothing_slow(tmp_path):
    code = "import sys, orchestrator.recipe.load as m; m.load_recipes(m.Path(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, write(tmp_path, RULES)], text=True).split()
    assert not {"numpy", "onnx", "regex", "asyncio", "difflib"} & set(modules)


@pytest.mark.parametrize("text", ["5242", "007", "1.10", "1e3", "0x1F", "no", "true", "2024-01-01"])
def test_names_keep_their_text(tmp_path, text):
    extra = f"name: {text}\nprecision: {{overrides: [{{name: {text}, precision: fp32}}]}}\n"
    recipe = load(tmp_path, SMALLEST.replace("flow:", f"{text}:").replace("data/*.npz", text) + extra)
    assert recipe.name == recipe.precision.overrides[0].name == text
    assert list(recipe.acceptance.outputs) == recipe.validation.samples.files == [text]


@pytest.mark.parametrize(
    ("line", "section", "key", "value"),
    [
        ("target: {version: 10.10}", "target", "version", "10.10"),
        ("target: {gpu: 4090}", "target", "gpu", "rtx-4090"),
        ("target: RTX 4500 Ada", "target", "gpu", "rtx-4500-ada"),
        ("target: {runtime: TensorRT_RTX}", "target", "runtime", "tensorrt-rtx"),
        ("precision: {mode: Weak_FP16}", "precision", "mode", "weak-fp16"),
        ("precision: {default: BFloat16}", "precision", "default", "bf16"),
        ("precision: {io: half}", "precision", "io", "fp16"),
        ("precision:", "precision", "default", "fp16"),
        ("builder: {workspace: 1.5 GiB}", "builder", "workspace", 3 * 2**29),
        ("builder: {workspace: 512MB}", "builder", "workspace", 512_000_000),
        ("builder: {workspace: 1e9}", "builder", "workspace", 10**9),
        ("builder: {tf32: off}", "builder", "tf32", False),
        ("builder: {timeout: 1e-3}", "builder", "timeout", 0.001),
        ("builder: {plugins: a.so}", "builder", "plugins", ["a.so"]),
    ],
)
def test_spellings(tmp_path, line, section, key, value):
    assert getattr(getattr(load(tmp_path, SMALLEST + line), section), key) == value


def test_shapes_are_ranges_fixed_or_several_profiles(tmp_path):
    fixed, ranged = Span(min=[1, 3], opt=[1, 3], max=[1, 3]), Span(min=[1, 3], opt=[2, 3], max=[4, 3])
    assert load(tmp_path, with_model("shapes: {x: 1x3}")).model.shapes == [{"x": fixed}]
    two = with_model("shapes: [{x: [1, 3]}, {x: {min: 1x3, opt: [2, 3], max: 4 X 3}}]")
    assert load(tmp_path, two).model.shapes == [{"x": fixed}, {"x": ranged}]


def test_an_error_shows_file_line_key_excerpt_and_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert refused(tmp_path, SMALLEST.replace("mean_abs", "mean_abz")).splitlines() == [
        "flow.yaml:8: acceptance.outputs.flow.mean_abz: unknown key.",
        "    8 |     flow: {mean_abz: 0.02}",
        "Did you mean `mean_abs`?",
    ]


def test_every_fault_is_listed_once(tmp_path):
    message = refused(tmp_path, SMALLEST.replace("model:", "modle:") + "tf32: false\ntarget: {gpu: rtx-4091}\n")
    assert all(part in message for part in ("`model`", "`builder.tf32`", "rtx-4090", "these 3 faults"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SMALLEST.replace("version: 1", "version: 2\nnew_key: 1"), "Upgrade trt-recipe"),
        (SMALLEST.replace("version: 1\n", ""), "Add `version: 1`"),
        (SMALLEST.replace("0.02", "true"), "expected a number"),
        (SMALLEST.replace("0.02", "0,02"), "decimals with a point"),
        (SMALLEST.replace("0.02", "0.02, max_abs: "), "max_abs: has no value"),
        (SMALLEST + "    boxes:\n", "boxes: has no value"),
        (SMALLEST.replace("validation:\n  samples: data/*.npz\n", ""), "no samples"),
        (SMALLEST.replace("model.onnx", "https://example.org/m.onnx"), "needs `sha256`"),
        (SMALLEST.replace("model.onnx", '"models\\new.onnx"'), "single quotes"),
        (with_model("sha256: abc"), "64 hexadecimal"),
        (with_model("export: {command: make}"), "exactly one of"),
        (with_model("shapes: {x: {min: [4], opt: [2], max: [8]}}"), ":4: model.shapes.x: min <= opt <= max"),
        (with_model("shapes: {x: {min: [1], opt: [1, 2], max: [8]}}"), "number of dimensions"),
        (with_model("shapes: {x: {min: [1], optimal: [1], max: [8]}}"), "Did you mean `opt`"),
        (with_model("shapes: {x: -1x3}"), "-1 is not a size"),
        (with_model("shapes: {x: Nx3}"), "not a shape"),
        (SMALLEST + "precision:\n  mode: fp32\n  default: fp16", ":11: precision.default: mode fp32 has no default"),
        (SMALLEST + "precision: {mode: fp32, overrides: [{op: A, precision: fp16}]}", "no fp16 override"),
        (SMALLEST + "precision: {mode: weak-fp16, default: fp8}", "strongly-typed"),
        (SMALLEST + "precision: {default: fp32}", "`mode: fp32`"),
        (SMALLEST + "precision: {overrides: [{precision: fp32}]}", "a rule needs"),
        (SMALLEST + "precision: {overrides: [{regex: '*a', precision: fp32}]}", "not a regular expression"),
        (SMALLEST + "reference: {model: a.onnx, engine: fp32}", "only one of"),
        (SMALLEST.replace("data/*.npz", "a\n  split: 0.2"), "in place of `samples`"),
        (SMALLEST + "target: {version: latest}", "not a TensorRT version"),
        (SMALLEST + "builder: {workspace: lots}", "not a size"),
        (SMALLEST + "builder: {workspace: -1}", "greater than 0"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, text, expected):
    assert expected in refused(tmp_path, text)


@pytest.mark.parametrize("name", ["../x", "/x", "a/b", r"a\b", "..", ".cache", "C:x", "nul", "x.", "x" * 300])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    assert "cannot name a folder" in refused(tmp_path, SMALLEST + f"name: '{name}'")
    assert recipe_name(tmp_path / "flow.yaml") == "flow"


def test_recipe_name_is_found_in_a_recipe_that_does_not_load(tmp_path):
    assert recipe_name(write(tmp_path, "name: 007\nbad: key")) == "007"
    assert recipe_name(write(tmp_path, "{", ".cache.yaml")) == "_cache"
    assert recipe_name(tmp_path / "missing.yaml") == "missing"


def test_settings_reach_lists_shorthands_and_new_sections(tmp_path):
    settings = ["precision.overrides.0.op=Exp", "precision.overrides[2]={op: Pow, precision: half}"]
    settings += ["precision.overrides.1=null", "validation.samples.limit=2", "target.version=10.10"]
    (loaded,) = load_recipes(write(tmp_path, RULES), settings)
    recipe = loaded.recipe
    assert [(rule.op, rule.precision) for rule in recipe.precision.overrides] == [("Exp", "fp32"), ("Pow", "fp16")]
    assert (recipe.validation.samples.files, recipe.validation.samples.limit) == (["data/*.npz"], 2)
    assert (recipe.target.version, loaded.modified) == ("10.10", True)
    assert loaded.where(["precision", "overrides", 0]).endswith("flow.yaml:13")
    assert loaded.where(["target", "version"]) == "--set target.version=10.10"


@pytest.mark.parametrize(
    ("key", "name"), [("a.b", "a.b"), ("flow.1", "flow.1"), ('"x.mask"', "x.mask"), ("*", "*"), ("/a/b:0", "/a/b:0")]
)
def test_settings_take_output_names_with_dots(tmp_path, key, name):
    outputs = load(tmp_path, SMALLEST, f"acceptance.outputs.{key}.max_abs=1e-3").acceptance.outputs
    assert (list(outputs), outputs[name].max_abs) == (["flow", name], 0.001)


def test_a_setting_is_text_as_the_shell_left_it(tmp_path):
    assert load(tmp_path, SMALLEST, "validation.samples=*.npz #1").validation.samples.files == ["*.npz #1"]


def test_setting_fp32_drops_what_it_makes_moot(tmp_path):
    precision = load(tmp_path, RULES, "precision.mode=fp32").precision
    assert (precision.mode, precision.auto, [rule.op for rule in precision.overrides]) == ("fp32", False, ["Softmax"])


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("precision.mode", "key.path=value"),
        ("a..b=1", "key.path=value"),
        ("precision.mdoe=fp32", "--set precision.mdoe=fp32: precision.mdoe: unknown key"),
        ("acceptance.outputs.flow.max_ab=1", "`max_abs`"),
        ("precision.overrides.5.op=A", "has 2 items"),
        ("builder.plugins=[a", "not valid YAML"),
        ("model.export.command=\udcff", "not text"),
        ("matrix.variants=[null]", "holds types"),
        ("version=9", "Upgrade"),
    ],
)
def test_bad_settings(tmp_path, setting, expected):
    assert expected in refused(tmp_path, RULES, setting)


def test_code_keys_include_those_of_fallbacks(tmp_path):
    settings = ["model.export.command=make model", "validation.samples.loader=load.py"]
    settings += ["acceptance.outputs.flow.custom={function: 'm.py:f', max: 1}", "fallbacks.0.builder.plugins=a.so"]
    assert load_recipes(write(tmp_path), settings)[0].code_keys() == [
        "model.export",
        "validation.samples.loader",
        "acceptance.outputs.flow.custom",
        "builder.plugins",
    ]


def test_a_folder_gives_its_recipes_but_no_locks_or_bases(tmp_path):
    base, lock = write(tmp_path, name="base.yaml"), write(tmp_path, name="a.lock.yaml")
    child, broken = write(tmp_path, "extends: base.yaml", "a.yaml"), write(tmp_path, "{", "b.yml")
    assert find_recipes([tmp_path, child]) == [child, broken]
    assert find_recipes([lock, base]) == [base]
    with pytest.raises(InputError, match="lock file"):
        find_recipes([lock])
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no recipe"):
        find_recipes([tmp_path / "empty"])
