import polars as pl
import pytest


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or columns to a file."""

    def write(content=None, name="site.csv", **columns):
        content = pl.DataFrame(columns, strict=False).write_csv() if columns else content
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
