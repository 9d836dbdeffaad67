import pytest

import gasjax as gj


@pytest.fixture(scope="session")
def read_text(tmp_path_factory):
    """Return a function that writes text or bytes to a file and calls `read_table` on it."""
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def write_and_read(content, columns=(), **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return gj.read_table(path, columns, **options)

    return write_and_read
