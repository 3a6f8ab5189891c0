import pytest

from tests.disclosure.analyst import Analyst


@pytest.fixture
def analyst(tmp_path):
    return Analyst(tmp_path)
