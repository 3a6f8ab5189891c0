"""Options that the commands have in common."""

from pathlib import Path
from typing import Annotated

import typer

FOLDER = typer.Option("--dir", envvar="RIFL_AGENT_DIR", help="The site's folder.")
Folder = Annotated[Path, FOLDER]
Reference = Annotated[str, typer.Argument(metavar="STUDY", help="Its id or hash: 8 characters or more.")]
