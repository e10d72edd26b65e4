"""Several rows and recipes in one run, and `diff` on what they leave."""

import json
import shutil

import onnx
import pytest
import yaml

from tests.e2e.project import Project, outcome, ran, softplus, stand_in_gpu

JETSONS = ["orin", "xavier-nx"]
"""Only a Jetson builds for these, so their rows are quick."""


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    """On a stand-in GPU that is the first target, stands in for the second and cannot serve the third."""
    project = Project(
        tmp_path_factory.mktemp("matrix"),
        matrix={"targets": ["sm_89", "a100", "orin"], "variants": ["fp32", "fp16"]},
        acceptance={"outputs": {"y": {"max_abs": 0.02}}},
    )
    return project, {row["row"]: row for row in project.report("--jobs", 3, env=stand_in_gpu())}


def test_six_rows_share_one_reference(matrix):
    _, rows = matrix
    assert list(rows) == [f"{gpu}-{variant}" for gpu in ("sm_89", "a100", "orin") for variant in ("fp32", "fp16")]
    assert sum("reference" in ran(row) for row in rows.values()) == 1


def test_each_row_has_its_own_evidence_and_folder(matrix):
    project, rows = matrix
    expected = {
        "sm_89": (("pass", "engine", 0), ["model.engine"]),
        "a100": (("unverified", "engine", 4), ["unverified.engine"]),
        "orin": (("unverified", "emulation", 4), []),
    }
    for name, row in rows.items():
        gpu, variant = name.split("-")
        folder = project.results / name
        assert (outcome(row), [path.name for path in folder.glob("*.engine")]) == expected[gpu]
        assert json.loads((folder / "report.json").read_text()) == row
        assert all(f"tiny/{name}" in (folder / page).read_text() for page in ("report.html", "report.md", "junit.xml"))
        types = {weight.data_type for weight in onnx.load(folder / "model.onnx").graph.initializer}
        assert types == {onnx.TensorProto.FLOAT16 if variant == "fp16" else onnx.TensorProto.FLOAT}


def test_a_second_run_works_on_nothing_and_ends_with_one_table(matrix):
    project, rows = matrix
    done = project.command("run", "tiny.yaml", env=stand_in_gpu())
    assert (done.returncode, done.stderr) == (4, "")
    *table, _, totals = done.stdout.splitlines()[-8:]
    assert [line.split()[:2] for line in table] == [[f"tiny/{name}", row["verdict"]] for name, row in rows.items()]
    assert ["accepted" in table[0], "none" in table[-1]] == [True, True]
    assert totals == "2 pass, 4 unverified"


def test_diff_fails_on_the_row_with_more_error(matrix):
    project, _ = matrix
    fp32, fp16 = (project.results / f"orin-{variant}" for variant in ("fp32", "fp16"))
    worse = project.command("diff", fp32, fp16 / "report.json", "--json")
    assert worse.returncode == 1
    assert {"y.max_abs", "y.mean_abs"} == set(json.loads(worse.stdout)["regressions"])
    better = project.command("diff", fp16, fp32)
    assert better.returncode == 0 and "improved" in better.stdout


def test_no_failure_in_a_folder_stops_the_rest_and_the_lowest_code_wins(tmp_path):
    project = Project(tmp_path, target={"gpu": "orin"})
    others = {
        "a-broken": {"modle": {}},
        "b-lacking": {"matrix": {"variants": ["fp8", "fp16"]}},
        "c-unproven": {"acceptance": {"outputs": {"y": {"max_abs": 0.02}}}},
        "d-missed": {"acceptance": {"outputs": {"y": {"max_abs": 1e-9}}}},
    }
    for name, sections in others.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(project.sections | sections))
    done = project.command("validate", ".", "--json")
    rows = json.loads(done.stdout)
    codes = [("a-broken", 2), ("b-lacking", 2), ("b-lacking", 0), ("c-unproven", 4), ("d-missed", 1), ("tiny", 0)]
    assert [(row["name"], row["exit_code"]) for row in rows] == codes
    assert "modle" in rows[0]["findings"][0]["message"]
    assert done.returncode == 1
    assert project.command("validate", "c-unproven.yaml", "a-broken.yaml", "tiny.yaml").returncode == 2


def test_parallel_searches_leave_one_lock_entry_for_each_row(tmp_path):
    variants = {"plain": {}, "pinned": {"precision": {"overrides": [{"name": "node_y", "precision": "fp32"}]}}}
    project = Project(
        tmp_path,
        softplus(),
        precision={"auto": True},
        matrix={"targets": JETSONS, "variants": variants},
        acceptance={"evidence": "best-available", "outputs": {"y": {"max_abs": 0.05}}},
    )
    searched = project.run(jobs=4, goal="validate")
    written = project.lock.read_text()
    entries = yaml.safe_load(written)["entries"]
    assert sorted(f"{entry['target']}-{entry['variant']}" for entry in entries) == sorted(r["row"] for r in searched)
    assert len(entries) == 4 and all("node_big" in str(entry["plan"]) for entry in entries)

    shutil.rmtree(tmp_path / "artifacts")
    locked = project.report("--locked", command="validate")
    assert [(row["exit_code"], row["checks"]) for row in locked] == [(0, row["checks"]) for row in searched]
    assert not any("search" in ran(row) for row in locked) and project.lock.read_text() == written
