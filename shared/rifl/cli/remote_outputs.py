"""No output of a command replaces a coordinator's or a site's state, or somebody's credentials."""

import re
from pathlib import Path

from rifl.errors import InputError

_NAMES = re.compile(r"rifl\.db.*|site\.sqlite.*|site\.toml|secret\.key|noise\.secret|ca\.pem")
_CONTENTS = re.compile(rb'\ASQLite format 3|-----BEGIN [A-Z ]*PRIVATE KEY|"token": ?"rifl_')


def spare_state(path: Path | None) -> Path | None:
    """A callback for an option or argument that names a file to write."""
    if path and path.is_file():
        with path.open("rb") as file:
            if _NAMES.fullmatch(path.resolve().name) or _CONTENTS.search(file.read(2**16)):
                raise InputError(f"{path} holds a database, settings or a secret. Choose another file.")
    return path
