"""A whole consortium on loopback, started through the commands that its members would run."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

from rifl import limits
from rifl.client import Client
from rifl.disclosure.noise import NOISE_SECRET
from rifl.disclosure.refusals import DATA_FAULTS
from rifl.errors import InputError, RiflError
from rifl.files import write_private
from rifl.report.result import Result
from rifl.study.study import Study
from rifl.tables import SUFFIXES
from rifl.wire.api import StudyStatus

T = TypeVar("T")

_SITE_SETTINGS = """
[datasets.{dataset}]
path = {path}
settle_seconds = 0

[policy]
on_faults = "decline"
analyses = {kinds}
exact = {exact}
similar_releases = {limit}

[[policy.approve]]
analyses = {kinds}
share_estimates = true
"""


class Consortium:
    """A coordinator and agents under one folder. Leaving the block stops them."""

    client: Client

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cleanup = ExitStack()
        self._running: dict[Path, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running.values():
            process.terminate()  # so that the coordinator takes its worker with it
        for process in self._running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
        self._cleanup.close()

    def start_coordinator(self) -> None:
        home = self.folder / "coordinator"
        self._start("rifl_server", "run", "--dir", home, "--host", "127.0.0.1", "--port", "0")
        self.until((home / "operator.json").exists)
        self.client = self._cleanup.enter_context(
            Client.from_profile(home / "operator.json", trust_env=False)
        )

    def start_agents(self, files: Mapping[str, Path], study: Study, *, exact: bool = False) -> None:
        """One process serves every site, each with its own folder, key and ledger."""
        homes = [self.folder / "sites" / name for name in files]
        policy = {
            "kinds": json.dumps(sorted({analysis.kind for analysis in study.analyses})),
            "exact": json.dumps(exact),
            "limit": limits.ANALYSES,  # nobody is there to lift a hold
        }
        for home, (name, file) in zip(homes, files.items(), strict=True):
            home.mkdir(parents=True)
            dataset, path = (
                json.dumps(str(text), ensure_ascii=False) for text in (study.dataset, file.resolve())
            )
            settings = _SITE_SETTINGS.format(dataset=dataset, path=path, **policy)
            (home / "site.toml").write_text(settings, "utf-8")
            if study.seed is not None:  # so that the rehearsal repeats
                (home / NOISE_SECRET).parent.mkdir()
                write_private(home / NOISE_SECRET, hashlib.sha256(f"{study.seed} {name}".encode()).digest())
            (home / "invitation.txt").write_text(self.client.invite(name).text)
        self._start("rifl_agent", "run", *homes)
        self.until(lambda: not any((home / "invitation.txt").exists() for home in homes))

    def data_faults(self, result: Result) -> dict[str, str]:
        """By site, what its own screen says of the data that made it decline."""
        faulty = {site.name for one in result.analyses for site in one.sites if site.reason in DATA_FAULTS}
        if not (faulty and result.run):
            return {}
        (study := self.folder / "study.json").write_bytes(result.run.study.to_bytes())

        def screen(site: str) -> str:
            arguments = ("fit", study, "--dir", self.folder / "sites" / site, "--site", site, "--json")
            done = subprocess.run(
                _command("rifl_agent", *arguments), capture_output=True, encoding="utf-8", env=_environment()
            )
            return done.stderr.strip().removeprefix("Error: ")

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(sorted(faulty), pool.map(screen, sorted(faulty)), strict=True))

    def until(self, ready: Callable[[], T | None], patience: float = 120) -> T:
        """Wait for `ready` to give something, as long as every process lives."""
        deadline = time.monotonic() + patience
        while not (value := ready()):
            for log, process in self._running.items():
                if process.poll() is not None:
                    raise RiflError(f"{log.stem} stopped: {_tail(log)}")
            if time.monotonic() > deadline:
                raise RiflError(f"The rehearsal is stuck: {' '.join(map(_tail, self._running))}")
            time.sleep(0.05)
        return value

    def log(self, program: str) -> Path:
        return self.folder / f"{program}.log"

    def _start(self, program: str, *arguments: object) -> None:
        with self.log(program).open("wb") as log:
            process = subprocess.Popen(
                _command(program, *arguments),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment(),
            )
        self._running[self.log(program)] = self._cleanup.enter_context(process)


def _command(program: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", "-m", program, *map(str, arguments)]


def _environment() -> dict[str, str]:
    """Settings meant for a real deployment, such as its database, must not reach a rehearsal."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("RIFL_") and not name.upper().endswith("_PROXY")
    }


def site_files(folder: Path) -> dict[str, Path]:
    """Each data file is a site, named by its stem."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_data = path.is_file() and path.suffix.lower() in SUFFIXES and not path.name.startswith((".", "~$"))
        if is_data and files.setdefault(path.stem, path) != path:
            raise InputError(f"{files[path.stem].name} and {path.name} name the same site. Keep one of them.")
    if not files:
        raise InputError(f"{folder} holds no data file. Give the folder that has one file for each site.")
    return files


def rehearse(
    study: Study,
    files: Mapping[str, Path],
    show: Callable[[str, int, int], None] = lambda *_: None,
    *,
    exact: bool = False,
) -> tuple[Result, dict[str, str]]:
    """The analyst's result, and the faults in the files, as only their sites would see them.

    `show` receives the stage, how many sites have done it, and how many there are.
    """
    with tempfile.TemporaryDirectory(prefix="rifl-") as scratch, Consortium(Path(scratch)) as consortium:
        show("Starting the coordinator", 0, len(files))
        consortium.start_coordinator()
        show("Enrolling sites", 0, len(files))
        consortium.start_agents(files, study, exact=exact)
        study_id = consortium.client.create_study(study.model_dump()).id  # which leaves out `undecided`

        def finished() -> bool:
            status = consortium.client.status(study_id)
            if status.state in ("failed", "stalled"):
                raise RiflError(
                    status.error or "The deadline passed before the sites could answer. Lengthen it."
                )
            show(*_progress(status))
            return all(site.acknowledged for site in status.sites)

        consortium.until(finished, patience=24 * 3600)
        result = consortium.client.result(study_id)
        return result, consortium.data_faults(result)


def _progress(status: StudyStatus) -> tuple[str, int, int]:
    total = len(status.sites)
    if status.state == "open":
        return (
            f"Sites are fitting, round {status.round} of {status.rounds}",
            total - len(status.waiting_for),
            total,
        )
    if status.state == "analysing":
        return "Combining the summaries", total, total
    return "Sites are verifying their copies", sum(site.acknowledged for site in status.sites), total


def _tail(log: Path) -> str:
    return "\n".join(log.read_text("utf-8", "replace").splitlines()[-3:])
