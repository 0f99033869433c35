import pytest

import semibayes as sb


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file."""

    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sb.read_table(tmp_path / name, **options)

    return read
