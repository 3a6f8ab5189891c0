"""The manual is held to the product."""

import os
import re
import tomllib
from pathlib import Path

import pytest
import typer

from rifl.cli.main import app as rifl_app
from rifl.study.study import Study
from rifl_agent.cli import app as agent_app
from rifl_agent.storage.config import Config
from rifl_server.cli import app as server_app
from tests.harness import command, free_port

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
APPS = {"rifl": rifl_app, "rifl-agent": agent_app, "rifl-server": server_app}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_the_walkthrough_runs_as_written(tmp_path):
    script = "\n".join(blocks(ROOT / "docs/walkthrough.md", "sh")).replace("8443", str(free_port()))
    stop = "trap 'kill $(jobs -p); wait' EXIT"
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    screen = command(
        "bash", "-euo", "pipefail", "-c", f"{stop}\n{script}", cwd=tmp_path, env=environment
    ).stdout
    assert screen.count("CRP, per unit: hazard ratio for died") >= 2  # the analyst's, and North's
    assert "North" in (tmp_path / "report.html").read_text("utf-8")


def test_the_readme_example_runs(capsys):
    (example,) = blocks(ROOT / "README.md", "python")
    exec(example, {})
    assert "guaranteed interval 0.3" in capsys.readouterr().out


@each_page
def test_every_command_and_option_exists(page):
    shell = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    inline = re.findall(r"`(rifl(?:-agent|-server)? [^`]+)`", page.read_text("utf-8"))
    for line in [*re.findall(r"(?:^ *|\$\()(rifl(?:-agent|-server)? [^#|;)\n]*)", shell, re.M), *inline]:
        program, *words = line.split()
        found = typer.main.get_command(APPS[program])
        while words and hasattr(found, "commands") and not words[0].startswith("-"):
            assert words[0] in found.commands, line
            found = found.commands[words.pop(0)]
        options = {"--help"} | {name for p in found.params for name in (*p.opts, *p.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words))) <= options, line


@each_page
def test_every_study_and_site_file_is_valid(page):
    for fields in map(tomllib.loads, blocks(page, "toml")):
        if "family" in fields.get("model", {}) or "analyses" in fields:
            assert Study.parse({"name": "Unnamed"} | fields, page.name)
        elif fields.keys() <= Config.model_fields.keys():
            assert Config.parse(fields, page.name)


@each_page
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
