import json

import pytest

from tests.system.interceptor import Interceptor


@pytest.fixture
def proxy(consortium, tmp_path, monkeypatch):
    """Agents, in this process or started from it, go through this proxy."""
    profile = json.loads((consortium.folder / "coordinator/operator.json").read_text())
    interceptor = Interceptor(profile["url"], profile["authority"], tmp_path)
    interceptor.settings = f'[network]\nca_bundle = "{interceptor.bundle}"\n'
    for name in ("no_proxy", "NO_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", interceptor.address)
    yield interceptor
    interceptor.close()
