import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rifl.rehearsal import Consortium
from tests.harness import Hospitals
from tests.postgres import Postgres

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The commands of this environment, even when it is not activated.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def required(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


@pytest.fixture(scope="session")
def chromium():
    """The path of a real browser."""
    return required(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")


@pytest.fixture(scope="session")
def postgres():
    required(Postgres.programs(), "A PostgreSQL server")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of a new, empty database."""
    return postgres.new_database()


@pytest.fixture(scope="session")
def consortium(tmp_path_factory):
    """A coordinator process with TLS; `.client` is its operator."""
    with Consortium(tmp_path_factory.mktemp("consortium")) as running:
        running.start_coordinator()
        yield running


@pytest.fixture
def hospitals(consortium, tmp_path):
    made = Hospitals(consortium, tmp_path)
    yield made
    for site in made.sites:
        site.store.close()
