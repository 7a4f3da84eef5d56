import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Save a config in the current folder, which is a fresh one, and return its name."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="c.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
