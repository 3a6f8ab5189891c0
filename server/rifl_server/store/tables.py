"""The schema. Times are seconds since 1970, and documents are JSON text. A change needs a migration."""

from typing import Any

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text

metadata = MetaData()


def _key(name: str, kind: Any = Text, *references: ForeignKey) -> Column[Any]:
    return Column(name, kind, *references, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Text, *references: ForeignKey, unique: bool = False) -> Column[Any]:
    return Column(name, kind, *references, nullable=False, unique=unique)


coordinator = Table(  # one row
    "coordinator",
    metadata,
    _key("id", Integer),
    _required("url"),
    Column("authority", Text),  # what invitations and profiles say to trust
    _required("own_authority"),  # private key and certificates, encrypted
    Column("announcement", Text),  # which tells sites of its latest change
    _required("certificate_number", Integer),  # replicas take a new certificate when it rises
    _required("signing_key"),  # encrypted
    _required("key_chain"),  # one signed link on each line
    Column("checked_at", Double),  # written to show that the database can be
    _required("epoch"),  # changes after every absence, so that sites check what is held here
)

tokens = Table(
    "tokens",
    metadata,
    _key("id"),
    _required("digest", unique=True),
    _required("name"),
    _required("role"),
    _required("created_at", Double),
    Column("revoked_at", Double),
    _required("expires_at", Double),
    Column("studies", Text),  # the ids to which it is limited, joined by commas
    _required("answers", Boolean),  # whether it may read hospitals' own answers
)

sessions = Table(
    "sessions",
    metadata,
    _key("digest"),
    _required("token", Text, ForeignKey("tokens.id")),
    _required("expires_at", Double),
)

invitations = Table(
    "invitations",
    metadata,
    _key("id"),
    _required("digest", unique=True),
    _required("site"),
    _required("rekey", Boolean),
    _required("expires_at", Double),
    Column("used_by", Text),
)

sites = Table(
    "sites",
    metadata,
    _key("name"),
    _required("key", unique=True),
    _required("cursor"),  # changes with the site's inbox
    _required("enrolled_at", Double),
    _required("last_seen", Double),
    _required("features"),  # those that its agent last said it has
    Column("revoked_at", Double),
)

site_keys = Table(  # every key that a site has had
    "site_keys",
    metadata,
    _key("key"),
    _required("site", Text, ForeignKey("sites.name")),
    _required("trusted", Boolean),  # rotation keeps trust; revoking and re-keying end it
)

nonces = Table("nonces", metadata, _key("nonce"), _required("created", Double))

studies = Table(
    "studies",
    metadata,
    _key("id"),
    _required("number", Integer, unique=True),
    _required("hash", unique=True),
    _required("name"),
    _required("analysis"),
    _required("state"),
    _required("round", Integer),
    _required("rounds", Integer),
    _required("deadline", Double),
    _required("created_by"),
    _required("created_at", Double),
    _required("fingerprint"),  # of the study as it was sent
    _required("features"),  # those that it requires of an agent
    Column("request_key", Text),
    _required("series"),  # the hash of its first version
    Column("result", Text),  # the digest of the published one
    Column("closure", Text),  # the furthest that a site has returned
    Column("error", Text),
    Index("studies_by_state", "state"),
    Index("studies_by_series", "series"),
)

plans = Table(  # apart from `studies`, whose rows are read and rewritten often
    "plans", metadata, _key("study", Text, ForeignKey("studies.id")), _required("payload")
)

members = Table(
    "members",
    metadata,
    _key("study", Text, ForeignKey("studies.id")),
    _key("site", Text, ForeignKey("sites.name")),
    _required("acknowledged", Boolean),
    _required("awaited", Boolean),  # its records are wanted
    _required("disputes", Boolean),
    Index("members_by_site", "site", "acknowledged"),
)

assignments = Table(  # one for each site that a round asks
    "assignments",
    metadata,
    _key("study", Text, ForeignKey("studies.id")),
    _key("round", Integer),
    _key("site", Text, ForeignKey("sites.name")),
    _required("state"),
    Column("reason", Text),
    Column("digest", Text),
    Column("receipt", Text),
    Column("answer", Text),  # without a digest, it is set aside until the study has recovered
    Column("mark", Text),
    Column("deferred", Boolean),  # it was once set aside, so its receipt goes out with the inbox
    Column("notice", Text),  # the site's latest word on why it has not answered
    Index("assignments_by_state", "state", "study"),
)

promises = Table(  # what sites have shown that this coordinator once signed
    "promises",
    metadata,
    _key("study", Text, ForeignKey("studies.id")),
    _key("site", Text, ForeignKey("sites.name")),
    _key("kind"),  # the site's answer, a round's set of answers, or the result
    _key("round", Integer),
    _key("digest"),
)

results = Table(
    "results",
    metadata,
    _key("study", Text, ForeignKey("studies.id")),
    _key("label"),  # empty for the published result
    _required("state"),
    _required("created_at", Double),
    _required("attempts", Integer),
    _required("claimed_until", Double),
    Column("reanalysis", Text),
    Column("error", Text),
    Column("payload", Text),
    Column("claim", Text),
    _required("lane", Integer),
    _required("asked_by"),
    _required("started_at", Double),
    Index("results_by_state", "state"),
    Index("results_by_asker", "asked_by", "started_at"),
)

audit = Table(
    "audit",
    metadata,
    _key("number", Integer),
    _required("at"),
    _required("actor"),
    _required("action"),
    _required("subject"),
    _required("detail"),
    _required("hash"),
)
