"""docker-compose.yml: validated by Compose, then its own commands and settings run as local processes."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from rifl.client import Client
from tests.conftest import required
from tests.harness import command, free_port
from tests.server.support import until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def compose():
    return required(shutil.which("docker-compose"), "docker-compose"), "--file", ROOT / "docker-compose.yml"


def test_it_has_no_default_password(compose):
    unset = os.environ | {"RIFL_DATABASE_PASSWORD": ""}
    assert "password of your own" in command(*compose, "config", env=unset, ok=False).stderr


def test_its_commands_bring_up_a_consortium_that_runs_a_study(compose, tmp_path, postgres_url):
    text = command(*compose, "config", env=os.environ | {"RIFL_DATABASE_PASSWORD": "chosen"}).stdout
    port = str(free_port())
    # Only the addresses differ from the containers'.
    text = text.replace("postgresql://rifl@database:5432/rifl", postgres_url).replace("8443", port)
    text = text.replace("//coordinator:", "//127.0.0.1:").replace("0.0.0.0", "127.0.0.1").replace("$$", "$")
    services = yaml.safe_load(text)["services"]

    def inside(name):
        (volume,) = services[name]["volumes"]
        folder = tmp_path / (volume["source"] if isinstance(volume, dict) else volume.partition(":")[0])
        folder.mkdir(exist_ok=True)
        return {"cwd": folder, "env": os.environ | {"NO_PROXY": "*"} | services[name].get("environment", {})}

    with ExitStack() as running:

        def start(name):
            process = subprocess.Popen(services[name]["command"], stderr=subprocess.DEVNULL, **inside(name))
            running.callback(running.enter_context(process).kill)

        start("coordinator")
        profile = tmp_path / "coordinator/coordinator/operator.json"
        until(profile.exists)
        command(*services["coordinator"]["healthcheck"]["test"][1:], **inside("coordinator"))
        for name in (name for name in services if name.startswith("hospital")):
            (first,) = services[name]["depends_on"]
            for _ in range(2):  # it runs again at every start
                command(*services[first]["command"], **inside(first))
            start(name)
        client = running.enter_context(Client.from_profile(profile, trust_env=False))
        until(lambda: len(client.sites()) == 3)
        *setup, last = re.findall(
            r"^docker compose exec coordinator (.+)$", (ROOT / "docs/operator.md").read_text(), re.M
        )
        for line in setup:
            command(*line.split(), **inside("coordinator"))
        result = json.loads(command(*last.split(), "--json", **inside("coordinator")).stdout)
    assert [site["status"] for site in result["sites"]] == ["ok"] * 3
    assert {target["status"] for target in result["targets"]} == {"ok"}
