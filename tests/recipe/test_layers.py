"""`extends`, `${VAR}`, the matrix and fallbacks."""

import pytest

from orchestrator.recipe.load import load_recipes
from tests.recipe.writing import SMALLEST, load, refused, write

MATRIX = (
    SMALLEST
    + """\
target: {runtime: tensorrt}
precision: {default: fp16, auto: true}
matrix:
  targets: [4090, orin, {gpu: a100, version: 8.6}]
  variants:
    exact: {precision: {mode: fp32}}
    small:
      precision: {default: int8}
      acceptance: {outputs: {flow: {max_abs: 3}}}
"""
)
PATHS = """\
version: 1
model: {export: {command: "{python} export.py --out {output}", inputs: weights.pt}}
builder: {plugins: [a.so, /opt/b.so, ~/c.so], timing_cache: t.cache}
reference: {model: "hf://org/repo/m.onnx"}
calibration: {cache: c.cache, samples: {loader: "load.py:f", depends: [util.py]}}
validation: {samples: {inputs: {a/b: left/*.png, right: {files: [right/*.png], resize: 8}}}}
acceptance: {outputs: {/x/y: {custom: [{function: "m.py:f", max: 1}]}}}
"""


def test_mappings_merge_while_lists_and_names_do_not(tmp_path):
    write(tmp_path, SMALLEST + "name: base\nbuilder: {plugins: [a.so], tf32: false, workspace: 1GiB}", "base.yaml")
    write(tmp_path, "acceptance: {outputs: {flow: {max_abs: 1}}}", "gate.yaml")
    text = "extends: [base.yaml, gate.yaml]\nbuilder: {plugins: [b.so], workspace: null}\nacceptance:\n"
    (loaded,) = load_recipes(write(tmp_path, text))
    builder, gate = loaded.recipe.builder, loaded.recipe.acceptance.outputs["flow"]
    assert (loaded.recipe.name, builder.plugins, builder.tf32, builder.workspace) == ("flow", ["b.so"], False, None)
    assert (gate.mean_abs, gate.max_abs) == (0.02, 1)
    assert loaded.where(["builder", "tf32"]).endswith("base.yaml:10")


def test_inherited_paths_keep_pointing_at_their_files(tmp_path):
    write(tmp_path, PATHS, "common/base.yaml")
    write(tmp_path, "", "common/export.py")
    recipe = load(tmp_path / "team", "extends: ..\\common\\base.yaml")
    assert recipe.model.export.command == ["{python}", "../common/export.py", "--out", "{output}"]
    assert recipe.builder.plugins == ["../common/a.so", "/opt/b.so", "~/c.so"]
    assert recipe.reference.model == "hf://org/repo/m.onnx"
    loader, inputs = recipe.calibration.samples, recipe.validation.samples.inputs
    moved = [*recipe.model.export.inputs, recipe.builder.timing_cache, recipe.calibration.cache, loader.loader]
    moved += [*loader.depends, *inputs["a/b"].files, *inputs["right"].files]
    moved += [recipe.acceptance.outputs["/x/y"].custom[0].function]
    names = ["weights.pt", "t.cache", "c.cache", "load.py:f", "util.py", "left/*.png", "right/*.png", "m.py:f"]
    assert moved == [f"../common/{name}" for name in names]


def test_one_source_takes_the_place_of_an_inherited_one(tmp_path):
    write(tmp_path, PATHS, "base.yaml")
    text = "extends: base.yaml\nmodel: {path: m.onnx}\nreference: {engine: fp32}\ncalibration: {samples: {random: 2}}"
    recipe = load(tmp_path, text)
    assert (recipe.model.export, recipe.reference.model, recipe.calibration.samples.loader) == (None, None, None)


def test_faults_in_a_base_point_there(tmp_path):
    assert "none.yaml does not exist.\n  extended from" in refused(tmp_path, "extends: none.yaml")
    write(tmp_path, SMALLEST + "bulider: {}", "base.yaml")
    assert "base.yaml:9: bulider" in refused(tmp_path, "extends: base.yaml")
    write(tmp_path, "version: 2", "base.yaml")
    assert "Upgrade" in refused(tmp_path, SMALLEST + "extends: base.yaml")
    write(tmp_path, "extends: flow.yaml", "base.yaml")
    assert "cycle" in refused(tmp_path, "extends: base.yaml")


def test_extends_has_limits(tmp_path):
    write(tmp_path, SMALLEST, "0.yaml")
    for level in range(1, 9):
        write(tmp_path, f"extends: {level - 1}.yaml", f"{level}.yaml")
    assert load(tmp_path, "extends: 7.yaml").model.path == "model.onnx"
    assert "limit of 8 levels" in refused(tmp_path, "extends: 8.yaml")
    assert "limit of 32 files" in refused(tmp_path, f"extends: {['7.yaml'] * 5}")


def test_the_environment_gives_values_but_no_structure(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "a: [b] # ${c}")
    monkeypatch.setenv("LEVEL", "4")
    monkeypatch.delenv("UNSET", raising=False)
    text = SMALLEST.replace("data/", "${DATA}/$${x}/").replace("model.onnx", "${UNSET:-m}.onnx")
    recipe = load(tmp_path, text + 'builder: {optimization_level: "${LEVEL}"}  # ${UNSET}')
    assert recipe.validation.samples.files == ["a: [b] # ${c}/${x}/*.npz"]
    assert (recipe.model.path, recipe.builder.optimization_level) == ("m.onnx", 4)


def test_an_unset_variable_matters_only_where_it_is_used(tmp_path, monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    text = SMALLEST + "builder:\n  workspace: ${UNSET}"
    message = refused(tmp_path, text)
    assert ":10: builder.workspace: the environment variable UNSET is not set" in message
    assert "not a size" not in message
    assert load(tmp_path, text, "builder.workspace=1024").builder.workspace == 1024


def test_three_targets_by_two_variants(tmp_path):
    rows = load_recipes(write(tmp_path, MATRIX))
    assert [row.row for row in rows] == [f"{g}-{v}" for g in ("rtx-4090", "orin", "a100") for v in ("exact", "small")]
    exact, small = rows[4].recipe, rows[5].recipe
    assert (rows[4].variant, exact.precision.mode, exact.precision.auto) == ("exact", "fp32", False)
    assert (small.target.runtime, small.target.version, small.precision.default) == ("tensorrt", "8.6", "int8")
    assert [recipe.acceptance.outputs["flow"].max_abs for recipe in (exact, small)] == [None, 3]


def test_settings_beat_the_matrix_and_can_narrow_it(tmp_path):
    settings = ["target={gpu: t4}", "matrix.variants.exact=null", "acceptance.outputs.flow.max_abs=9"]
    (row,) = load_recipes(write(tmp_path, MATRIX), settings)
    assert (row.row, row.recipe.acceptance.outputs["flow"].max_abs) == ("t4-small", 9)


def test_a_setting_reaches_one_target(tmp_path):
    target = load_recipes(write(tmp_path, MATRIX), ["matrix.targets.1.version=10.3"])[2].recipe.target
    assert (target.gpu, target.version) == ("orin", "10.3")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("target: [orin, sm_89]", ["orin-fp16", "sm_89-fp16"]),
        ("matrix: {variants: [FP32, half]}", ["auto-fp32", "auto-fp16"]),
        ("matrix: {variants: {plain: , other: {}}}", ["auto-plain", "auto-other"]),
        ("target: [{gpu: orin, version: 8.6}, {gpu: orin, version: 10.3}]", ["orin-8.6-fp16", "orin-10.3-fp16"]),
    ],
)
def test_row_names(tmp_path, text, rows):
    assert [row.row for row in load_recipes(write(tmp_path, SMALLEST + text))] == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("target: [4090, RTX 4090]", "both rtx-4090-fp16"),
        ("target: []", "empty"),
        ("matrix:\n  targets:\n    - orin\n    - oirn", ":12: target.gpu"),
        ("matrix: {target: [orin]}", "`targets`"),
        ("target: [t4]\nmatrix: {targets: [orin]}", "Keep one list"),
        ("matrix: {variants: {../x: {}}}", "cannot name a folder"),
        ("matrix: {variants: {a: {model: {path: x}}}}", "matrix.variants.a.model: unknown key"),
        (f"target: {['t4'] * 300}", "limit of 256"),
        ("fallbacks: [{acceptance: {}}]", "fallbacks.0.acceptance: unknown key"),
        ("fallbacks: [{}]", "changes nothing"),
        ("fallbacks:\n  - builder: {optimization_level: 9}", ":10: builder.optimization_level"),
    ],
)
def test_bad_matrices_and_fallbacks(tmp_path, text, expected):
    assert expected in refused(tmp_path, SMALLEST + text)


def test_each_fallback_starts_from_the_recipe(tmp_path):
    text = SMALLEST + "precision: {default: bf16}\n"
    text += "fallbacks: [{builder: {optimization_level: 0, tf32: false}}, {precision: {mode: fp32}}]"
    (first_label, first), (second_label, second) = load_recipes(write(tmp_path, text))[0].fallbacks
    assert (first_label, second_label) == ("builder.optimization_level=0, builder.tf32=false", "precision.mode=fp32")
    assert (first.builder.optimization_level, first.precision.default) == (0, "bf16")
    assert (second.builder.optimization_level, second.precision.mode) == (None, "fp32")
