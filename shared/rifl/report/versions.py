"""The versions of a repeated study, side by side."""

from collections.abc import Sequence

from rifl.errors import InputError
from rifl.report import reading, summary
from rifl.report.exhibits import Block, Exhibit, Prose
from rifl.report.scale import count
from rifl.report.tables import Table
from rifl.report.wording import finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Interval, Record, Target
from rifl.text import listing

_OVERLAP = (
    "Versions share patients, so their difference is no test. Each look adds a chance of a false finding."
)
_OF_THE_RUN = {"name", "description", "ethics", "sites", "seed", "deadline", "quorum", "repeats", "labels"}


class Version(Record):
    study: str
    """Its id."""
    sites: tuple[str, ...]
    """Those that contributed to any analysis."""
    patients: int
    """In its largest analysis."""
    joined: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    """The fields in which its protocol differs from the version before."""


class VersionEstimate(Record):
    """On the coefficient scale."""

    estimate: float | None = None
    interval: Interval | None = None
    shows_effect: bool | None = None
    text: str
    """As the report shows it."""

    @property
    def side(self) -> bool | None:
        """Whether it is above no effect; None unless it shows one."""
        return self.interval.lower > 0 if self.interval and self.shows_effect else None


class Compared(Record):
    analysis: str
    target: str
    label: str
    versions: tuple[VersionEstimate | None, ...]


class Comparison(Record):
    versions: tuple[Version, ...]
    targets: tuple[Compared, ...]

    def blocks(self) -> list[Block]:
        headings = [f"Version {at}" for at in range(1, len(self.versions) + 1)]
        runs = [
            {
                "Version": heading,
                "Study": one.study,
                "Sites": count(len(one.sites)),
                "Patients": count(one.patients),
            }
            | {
                name: listing(found)
                for name, found in (
                    ("Joined", one.joined),
                    ("Left", one.left),
                    ("Protocol changes", one.changed),
                )
                if found
            }
            for heading, one in zip(headings, self.versions, strict=True)
        ]
        effects = [
            {"Analysis": one.analysis, "Effect": one.label}
            | {
                heading: own.text if own else "not asked"
                for heading, own in zip(headings, one.versions, strict=True)
            }
            for one in self.targets
        ]
        return [
            Exhibit("Versions", Table.of(runs, words=["Study", "Joined", "Left", "Protocol changes"])),
            Exhibit("Effects, by version", Table.of(effects, words=["Effect"]), _OVERLAP),
            Prose([self._turned()]),
        ]

    def __str__(self) -> str:
        return summary.as_text(self.blocks())

    def _turned(self) -> str:
        pairs = [(one, one.versions[-2], one.versions[-1]) for one in self.targets if one.versions[1:]]
        turned = [one for one, old, new in pairs if old and new and old.side != new.side]
        if not turned:
            return "No finding has changed since the version before." if pairs else ""
        which = listing([f"{one.analysis} ({one.target})" for one in turned])
        return (
            f"Whether there is an effect, or its direction, has changed since the version before for {which}."
        )


def compare(results: Sequence[Findings]) -> Comparison:
    """The oldest first."""
    if not results or not all(result.run for result in results):
        raise InputError("Give the results of one or more studies, the oldest first.")
    found: dict[tuple[str, str], dict[int, tuple[Findings, Target]]] = {}
    for at, result in enumerate(results):
        # A study of one model is named as a whole, and its versions may be named apart.
        for one in result.each():
            name = one.analyses[0].name if len(result.analyses) > 1 else results[-1].name
            for target in one.targets:
                found.setdefault((name, target.name), {})[at] = one, target
    targets = (
        Compared(
            analysis=analysis,
            target=target,
            label=names.subject(*given[max(given)]),
            versions=tuple(_estimate(*given[at]) if at in given else None for at in range(len(results))),
        )
        for (analysis, target), given in found.items()
    )
    versions = map(_version, results, [results[0], *results])
    return Comparison(versions=tuple(versions), targets=tuple(targets))


def _version(result: Findings, before: Findings) -> Version:
    assert result.run and before.run
    now, then = (
        {s.name for a in one.analyses for s in a.sites if s.status == "ok"} for one in (result, before)
    )
    ours, theirs = (one.study.model_dump(exclude=_OF_THE_RUN) for one in (result.run, before.run))
    return Version(
        study=result.run.id,
        sites=tuple(sorted(now)),
        patients=max(sum(site.n or 0 for site in analysis.sites) for analysis in result.analyses),
        joined=tuple(sorted(now - then)),
        left=tuple(sorted(then - now)),
        changed=tuple(field for field in ours if ours[field] != theirs[field]),
    )


def _estimate(findings: Findings, target: Target) -> VersionEstimate:
    text = finding.figures(findings, target)
    if (lead := reading.headline(target)) is None:
        return VersionEstimate(text=text)
    interval, shows = Interval(lower=lead.lower, upper=lead.upper), reading.shows_an_effect(findings, target)
    return VersionEstimate(estimate=lead.estimate, interval=interval, shows_effect=shows, text=text)
