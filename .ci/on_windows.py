"""What an analyst and a hospital do, through the commands alone. It runs on Windows itself, or under Wine."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rifl.rehearsal import Consortium
from rifl.study.study import Study

ENTRIES = {"rifl": "rifl.cli.main", "rifl-agent": "rifl_agent.cli"}
SITE = "Łódź"  # not in the code page


def command(program, *arguments):
    return [sys.executable, "-c", f"from {ENTRIES[program]} import app; app()", *map(str, arguments)]


def run(*arguments):
    done = subprocess.run(
        command(*arguments), stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def passed(what):
    print(f"ok  {what} ({time.monotonic() - START:.0f} s)", flush=True)


def demo(folder):
    result = json.loads(run("rifl", "demo", "--json", "--report", folder / "demo.html"))
    assert result["targets"][0]["status"] == "ok" and "<svg" in (folder / "demo.html").read_text("utf-8")
    passed("rifl demo")


def hospital(folder):
    run("rifl", "demo", "--write", folder / "demo")
    draft, site = folder / "draft.json", folder / SITE
    study = json.loads((folder / "demo/study.json").read_text("utf-8"))
    draft.write_text(json.dumps(study), "utf-16")  # as PowerShell's > writes it
    data = sorted((folder / "demo/sites").iterdir())[0]
    with Consortium(folder) as consortium:
        consortium.start_coordinator()
        client, invitation = consortium.client, folder / "invitation.txt"
        invitation.write_text(client.invite(SITE).text, "utf-16")
        assert SITE in run("rifl-agent", "enrol", invitation, "--dir", site, "--data", data)
        assert json.loads(run("rifl-agent", "fit", draft, "--dir", site, "--json"))["status"] == "ok"
        assert "FAILS" not in run("rifl-agent", "doctor", "--dir", site)
        passed("rifl-agent enrol, fit and doctor")

        asked = client.create_study(Study.from_text(run("rifl", "feasibility", draft, "--show")))
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command("rifl-agent", "run", "--dir", site), **quiet) as agent:
            try:
                consortium.until(lambda: client.status(asked.id).sites[0].delay, patience=600)
                assert "Approved" in run("rifl-agent", "approve", asked.id, "--yes", "--dir", site)
                consortium.until(lambda: client.status(asked.id).sites[0].acknowledged, patience=600)
            finally:
                agent.kill()
        assert SITE in run("rifl-agent", "result", "--dir", site)
        assert "unbroken" in run("rifl-agent", "ledger", "verify", "--dir", site)
        passed("rifl-agent run, approve, result and ledger")


if __name__ == "__main__":
    START = time.monotonic()
    assert sys.platform == "win32"
    with tempfile.TemporaryDirectory() as scratch:
        demo(Path(scratch))
        hospital(Path(scratch))
