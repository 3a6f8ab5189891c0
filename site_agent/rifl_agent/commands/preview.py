"""`rifl-agent fit`: a study's first round, offline."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from rifl.analyses import rounds
from rifl.analyses.steps import Step
from rifl.errors import InputError
from rifl.study.study import Study
from rifl_agent.data.source import Source
from rifl_agent.release.drafting import Draft, draft
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy


def drafts(
    study: Study, files: Sequence[Path], folder: Path | None, site: str
) -> Iterator[tuple[str, Draft]]:
    """Each file under the folder's settings, or the default policy; with no file, the site's own data."""
    if folder is None and files:
        config = Config(policy=Policy(analyses=(study.analysis.kind,)))
    else:
        config = Config.read(folder or Path())
    if not rounds.may_answer(study, site, 1, set()):
        raise InputError(
            "This site's first message depends on another's, so `rifl-agent show` previews it once the "
            "request has arrived. To preview as the study's target site, add --site with its name."
        )
    step = Step(study, site, seed=study.seed or 0, minimums=config.policy.minimums)
    if not files:
        yield study.dataset, draft(step, config, folder or Path())
    if absent := [file for file in files if not file.is_file()]:
        raise InputError(f"There is no file {absent[0]}. Check its path.")
    settings = config.datasets.get(study.dataset)
    for file in files:
        path = file.resolve()
        source = (
            settings.model_copy(update={"path": path}) if settings and settings.path else Source(path=path)
        )
        yield str(file), draft(step, config.model_copy(update={"datasets": {study.dataset: source}}), Path())


def released(drafted: Draft) -> dict[str, object]:
    if drafted.release is None or drafted.cohort is None:
        return {"status": "declined", "reason": drafted.refusal}
    rest = {"flow": drafted.cohort.flow, "baseline": drafted.cohort.baseline, "note": drafted.release.shared}
    return {"status": "ok", **drafted.release.summary.model_dump(mode="json"), **to_jsonable_python(rest)}
