"""Every timing, as Markdown: python -m benchmarks.run [NAME ...]. Run it on an otherwise idle machine."""

import subprocess
import sys

NAMES = (
    "interfaces",
    "inference",
    "fits",
    "site_data",
    "protocols",
    "survival",
    "observational",
    "extended",
    "coordinator",
    "console",
    "report",
)

if __name__ == "__main__":
    runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]) for name in sys.argv[1:] or NAMES]
    sys.exit(any(run.returncode for run in runs))
