"""`init` and `import` replace a recipe under --force, and nothing else."""

import pytest

from tests.e2e.project import Project

pytest_plugins = ["tests.e2e.commands"]

IMPORT = ["import", "trtexec --onnx=model.onnx --loadInputs=x:input.yaml"]
INIT = ["init", "model.onnx", "--samples", "validation", "input.yaml"]


@pytest.mark.parametrize("command", [IMPORT, INIT])
@pytest.mark.parametrize("output", ["model.onnx", "validation/2.npz", "link.yaml", "input.yaml", "tiny.lock.yaml"])
def test_no_other_file_is_replaced(cli, tmp_path, command, output):
    Project(tmp_path)
    (tmp_path / "link.yaml").symlink_to("model.onnx")
    for name in ("input.yaml", "tiny.lock.yaml"):
        (tmp_path / name).write_text("mine")
    before = (tmp_path / output).read_bytes()
    done = cli(*command, "-o", output, "--force")
    assert (done.code, (tmp_path / output).read_bytes()) == (2, before)
    assert output in done.err


def test_an_imported_recipe_of_any_name_is_replaced(cli, tmp_path):
    assert cli(*IMPORT, "-o", "recipe").code == 0
    assert cli("import", "trtexec --onnx=other.onnx", "-o", "recipe", "--force").code == 0
    assert "path: other.onnx" in (tmp_path / "recipe").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["recipe"]
