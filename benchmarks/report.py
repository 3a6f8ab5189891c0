"""How long a report takes, and how large it is: `python -m benchmarks.report`."""

import sys
import tempfile
from pathlib import Path

from benchmarks import timing
from tests.report.samples import consortium

FROM_JSON = (
    "import sys, pathlib; from rifl.report.result import Result;"
    "Result.model_validate_json(pathlib.Path(sys.argv[1]).read_bytes()).save_report(sys.argv[2])"
)


def main() -> None:
    timing.heading("The report, on simulated results")
    for sites, targets in ((16, 15), (16, 200), (111, 15), (300, 3)):
        result = consortium(sites, targets, off=sites // 8, resamples=100, agree_on="target")
        warm = timing.best_of(result.to_html)
        with tempfile.TemporaryDirectory() as folder:
            saved, report = Path(folder, "result.json"), Path(folder, "report.html")
            saved.write_bytes(result.to_bytes())
            cold = min(timing.command([sys.executable, "-c", FROM_JSON, saved, report])[0] for _ in range(2))
            megabytes = report.stat().st_size / 1e6
        has_target = (sites, targets) == (16, 15)
        timing.row(
            f"{sites} sites, {targets} targets, in a new process",
            f"{timing.seconds(cold)}, {megabytes:.2f} MB",
            f"{timing.seconds(warm)} once imported",
            "under 2 s and 2 MB" if has_target else "",
            cold < 2 and megabytes < 2 if has_target else None,
        )


if __name__ == "__main__":
    main()
