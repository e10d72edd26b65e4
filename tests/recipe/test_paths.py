import pytest

from orchestrator.recipe.paths import expand, resolve

FILES = ["10.png", "2.png", "3.PNG", ".hidden.png", "a[1].txt", "a1.txt", "deep/er/4.png", "cafe\u0301 noir/5.bin"]


@pytest.fixture
def base(tmp_path):
    folder = tmp_path / "run [*]"
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.png", ["2.png", "3.PNG", "10.png"]),
        ("**/*.png", ["2.png", "3.PNG", "10.png", "4.png"]),
        ("deep\\er\\*", ["4.png"]),
        ("a[1].txt", ["a[1].txt"]),
        ("a[12].txt", ["a1.txt"]),
        ("caf\u00e9 noir/*", ["5.bin"]),
        ("caf\u00e9*/5.bin", ["5.bin"]),
        ("~/2.png", ["2.png"]),
        ("none/*", []),
        ("2.png/*", []),
        ("x" * 5000, []),
        ("\0", []),
        ("", []),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_expand(base, monkeypatch, pattern, names):
    monkeypatch.setenv("HOME", str(base))
    assert [path.name for path in expand(base, pattern)] == names


def test_resolve(base):
    assert resolve(base, "caf\u00e9 noir\\5.bin").is_file()
    assert resolve(base, "new/file") == base / "new/file"
    assert resolve(base / "deep", str(base / "2.png")) == base / "2.png"
