"""A whole study through the sites' own code and the coordinator's, without processes or a network."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from rifl import rounds
from rifl.conclusion import conclude
from rifl.report.result import Result
from rifl.study.study import Study
from rifl.wire import keys
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source

KEY = keys.Key()


def study_of(**fields):
    return Study.parse({"name": "Test", **fields}, "The study")


def drafts(study, table, *, exact=False, secret=b"secret", **settings):
    """One site's. A table is a file, or a mapping of columns."""
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(table, Path):
            frame, table = pl.DataFrame(table, nan_to_null=True), Path(folder) / "patients.parquet"
            frame.write_parquet(table)
        policy = Policy(exact=exact, analyses=tuple({analysis.kind for analysis in study.analyses}))
        config = Config(datasets={"default": Source(path=table, **settings)}, policy=policy)
        return Drafter(study, "here", config, Path(), secret).drafts()


def run(study, tables, *, exact=False, seed=0, id="0" * 16):
    roster = dict.fromkeys(tables, KEY.public)
    plan = Plan(id=id, name=study.name, study=study, roster=roster, seed=seed, created_at=datetime.now(UTC))
    hash, envelopes = keys.sign(plan, KEY).digest, []
    for site, table in tables.items():
        own = drafts(study, table, exact=exact, secret=f"{site} {seed}".encode())
        assert not [draft.detail for draft in own if draft.reply.refusal == "internal_error"]
        answer = Answer(study=hash, round=1, site=site, replies=tuple(draft.reply for draft in own))
        envelopes.append(keys.sign(answer, KEY))
        rounds.open_answer(envelopes[-1], site, plan, hash, [])
    return Result.of(conclude(plan, hash, envelopes))
