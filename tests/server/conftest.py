import pytest

from tests.server.support import Threaded


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The setting for a new, empty database of each kind."""
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


@pytest.fixture(scope="session")
def on_sqlite(tmp_path_factory):
    with Threaded(tmp_path_factory.mktemp("sqlite")) as coordinator:
        yield coordinator


@pytest.fixture(scope="session")
def on_postgresql(tmp_path_factory, postgres):
    with Threaded(tmp_path_factory.mktemp("postgresql"), database=postgres.new_database()) as coordinator:
        yield coordinator


@pytest.fixture(params=["sqlite", "postgresql"])
def hub(request):
    """A coordinator on each database, shared between tests."""
    return request.getfixturevalue(f"on_{request.param}")
