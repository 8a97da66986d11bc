import pytest

import lagsieve as ls


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to a temporary file and calls `ls.read` on it."""

    def write_and_read(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ls.read(path, **options)

    return write_and_read
