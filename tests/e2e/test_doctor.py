"""`doctor` fails only for something that is installed and does not work."""

import json

from tests.e2e.project import Project, stand_in_gpu


def test_a_working_machine(tmp_path):
    done = Project(tmp_path).command("doctor", "--json", env=stand_in_gpu("10.3"))
    found = {each["name"]: each for each in json.loads(done.stdout)}
    assert done.returncode == 0 and found["GPU"]["status"] == "ok" and found["TensorRT"]["detail"].startswith("10.3")


def test_a_clash_of_packages_comes_with_its_fix(tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (folder := tmp_path / f"site/{name}-1.20.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.20\n")
    done = Project(tmp_path).command("doctor", env={"PYTHONPATH": str(tmp_path / "site")}, fresh=True)
    assert done.returncode == 1 and "Fix: pip uninstall -y onnxruntime onnxruntime-gpu" in done.stdout
