"""`rifl-agent fit`: a study's first round, offline."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_jsonable_python

from rifl import rounds
from rifl.errors import InputError
from rifl.study.assumptions import Assumptions
from rifl.study.study import Study
from rifl_agent.release.drafting import Draft, Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.site import Site
from rifl_agent.storage.source import Source


def drafts(
    study: Study, files: Sequence[Path], folder: Path | None, site: str, *, exact: bool
) -> Iterator[tuple[str, list[Draft]]]:
    """Each file under the folder's settings, or the default policy; with no file, the site's own data."""
    if folder is None and files:
        config, secret = (
            Config(policy=Policy(analyses=tuple(a.kind for a in study.analyses))),
            secrets.token_bytes(32),
        )
    else:
        config = Config.read(folder or Path())
        with Site(folder or Path()) as own:
            secret = own.noise_secret()
    if not rounds.may_answer(study, site, 1, set()):
        raise InputError(
            "This site's first message depends on another's, so `rifl-agent show` previews it once the "
            "request has arrived. To preview as the study's target site, add --site with its name."
        )
    if exact:
        config = config.model_copy(update={"policy": config.policy.model_copy(update={"exact": True})})
        study = study.reanalysed(Assumptions(agree_on="model"))  # which needs every term
    drafter = Drafter(study, site, config, folder or Path(), secret, study.seed or 0)
    if not files:
        yield study.dataset, drafter.drafts()
    if absent := [file for file in files if not file.is_file()]:
        raise InputError(f"There is no file {absent[0]}. Check its path.")
    settings = config.datasets.get(study.dataset)
    for file in files:
        path = file.resolve()
        source = (
            settings.model_copy(update={"path": path}) if settings and settings.path else Source(path=path)
        )
        own_file = config.model_copy(update={"datasets": {study.dataset: source}})
        yield str(file), replace(drafter, config=own_file).drafts()


def released(drafts: Sequence[Draft]) -> dict[str, object]:
    if len(drafts) == 1:
        return _fields(drafts[0])
    status = "ok" if any(draft.reply.summary for draft in drafts) else "declined"
    return {
        "status": status,
        "analyses": [{"name": draft.analysis.name} | _fields(draft) for draft in drafts],
    }


def _fields(draft: Draft) -> dict[str, object]:
    reply = draft.reply
    steps = {"steps": reply.steps.model_dump(mode="json", exclude_defaults=True)} if reply.steps else {}
    if reply.summary is None:
        return {"status": "declined", "reason": reply.refusal, **steps}
    rest = {
        "protected": reply.protected,
        "flow": reply.flow,
        "baseline": reply.baseline,
        "note": draft.shared,
    }
    return {"status": "ok", **reply.summary.model_dump(mode="json"), **to_jsonable_python(rest), **steps}
