import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, exactly as given."""

    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save
