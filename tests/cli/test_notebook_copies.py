from tensorlab._cli import notebooks


def test_copying_adds_what_is_missing_and_keeps_edits(tmp_path, monkeypatch):
    shipped, copy = tmp_path / "package/_notebooks", tmp_path / "mine"
    (shipped / ".ipynb_checkpoints").mkdir(parents=True)
    for name in ("tour.ipynb", "other.ipynb", ".ipynb_checkpoints/tour.ipynb"):
        (shipped / name).write_text("shipped")
    monkeypatch.setattr(notebooks, "_PACKAGE", shipped.parent)
    notebooks.copy_notebooks(copy)
    (copy / "tour.ipynb").write_text("edited")
    (copy / "other.ipynb").unlink()
    notebooks.copy_notebooks(copy)
    contents = {path.name: path.read_text() for path in copy.iterdir()}
    assert contents == {"tour.ipynb": "edited", "other.ipynb": "shipped"}
