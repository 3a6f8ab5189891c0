"""A result, with the ways to look at it. Each method imports what it needs, so that `combine` stays light."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import from_json

from rifl.errors import InputError
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.schema import Digest

if TYPE_CHECKING:
    from rifl.arrays import Floats
    from rifl.report.drawing import Drawing
    from rifl.report.exhibits import Exhibit
    from rifl.report.paper import Paper
    from rifl.report.records import FlatRecord
    from rifl.report.tables import Extra


class Result(Findings):
    """What `rifl.combine` and the client return. It shows its first analysis; index it for another."""

    digest: Digest | None = None
    """The SHA-256 of the analyst's result, byte for byte as the coordinator signed it."""

    @classmethod
    def of(cls, findings: Findings, digest: str | None = None) -> "Result":
        fields: dict[str, Any] = {**dict(findings), "digest": digest}
        return cls.model_construct(**fields)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """Saved `--json` output, of this release or an earlier one."""
        fields = from_json(json_data)
        if isinstance(fields, dict) and "analyses" not in fields:
            fields = cls.upgraded(fields) | {"format": 2}
        return cls.model_validate(fields, **options)

    def __getitem__(self, which: int | str) -> "Result":
        """The result of one analysis, by name or position."""
        for position, one in enumerate(self.each()):
            if which in (position, one.analyses[0].name):
                return one
        names = ", ".join(analysis.name for analysis in self.analyses)
        raise InputError(f"The result has no analysis {which!r}. Choose one of: {names}.")

    def target(self, which: int | str = 0) -> Target:
        """A target, by name or position."""
        for position, target in enumerate(self.targets):
            if which in (position, target.name):
                return target
        names = ", ".join(target.name for target in self.targets)
        raise InputError(f"The result has no target {which!r}. Choose one of: {names}.")

    def summary(self, extra: "Extra | None" = None) -> str:
        """Plain text. `extra` adds columns, as `{heading: {target: value on the coefficient scale}}`."""
        from rifl.report.summary import summary

        return summary(self, extra)

    def __str__(self) -> str:
        return self.summary()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from rifl.report.page import notebook_view

        return notebook_view(self)

    def records(self) -> list["FlatRecord"]:
        """One for each target. Numbers are on the coefficient scale, unless their name has `ratio`."""
        from rifl.report.records import target_records

        return target_records(self)

    def site_records(self) -> list["FlatRecord"]:
        """One for each target and site."""
        from rifl.report.records import site_records

        return site_records(self)

    def to_csv(self, *, sites: bool = False) -> str:
        """The records, or the site records, in a form that is safe to open in a spreadsheet."""
        from rifl.report.records import to_csv

        return to_csv(self.site_records() if sites else self.records())

    def to_html(self, *, extra: "Extra | None" = None) -> str:
        """The report."""
        return self.file("report.html", extra=extra).decode()

    def save_report(self, path: Path | str, *, extra: "Extra | None" = None) -> None:
        """As a Word document if the name ends in .docx, with every file if in .zip, and otherwise as HTML."""
        suffix = Path(path).suffix.lower()
        name = f"report{suffix}" if suffix in (".docx", ".zip") else "report.html"
        Path(path).write_bytes(self.file(name, extra=extra))

    def files(self) -> dict[str, str]:
        """The name of each file that `file` gives, and what it holds."""
        from rifl.report.downloads import titles

        return titles(self._paper())

    def file(self, name: str, *, extra: "Extra | None" = None) -> bytes:
        """Such as report.docx, table-1.csv or figure-2.pdf."""
        from rifl.report.downloads import content

        return content(self._paper(extra), name)

    def exhibits(self) -> dict[str, "Exhibit"]:
        """The report's tables and figures, as "Table 1" and "Figure S2". Each has `title` and `content`."""
        return {exhibit.number: exhibit for exhibit in self._paper().exhibits}

    def _paper(self, extra: "Extra | None" = None) -> "Paper":
        from rifl.report.paper import Paper

        return Paper(self, self.digest, extra)

    def plot_targets(self) -> "Drawing":
        """Every target's intervals on one axis."""
        from rifl.report.figures.forest import targets

        return targets(self)

    def plot_forest(self, target: int | str = 0) -> "Drawing":
        """The sites' estimates beside the headline, resampled and pooled intervals."""
        from rifl.report.figures.forest import forest

        return _or_fail(forest(self, self.target(target)), "estimates for this target")

    def plot_ladder(self, target: int | str = 0) -> "Drawing":
        """The interval under each assumption, with the study's own marked."""
        from rifl.report.figures.ladder import ladder

        return _or_fail(ladder(self, self.target(target)), "ladder of assumptions for this target")

    def plot_sensitivity(self, target: int | str = 0) -> "Drawing":
        """The interval for each number of sites that may be wrong."""
        from rifl.report.figures.sensitivity import sensitivity

        return _or_fail(sensitivity(self, self.target(target)), "sensitivity curve for this target")

    def plot_votes(self, target: int | str = 0) -> "Drawing":
        """The voting matrix and graph."""
        from rifl.report.figures.votes import votes

        return _or_fail(votes(self, self.target(target)), "votes between sites for this target")

    def plot_scores(self) -> "Drawing":
        """Generalizability scores by site and target."""
        from rifl.report.figures.scores import scores

        return _or_fail(scores(self), "generalizability scores")

    def plot_sites(self) -> "Drawing":
        """Each site's overlap with the target population, or its weight in a maximin model."""
        from rifl.report.figures.shares import shares

        return _or_fail(shares(self), "overlap or maximin weights")

    def predict(self, data: Any) -> "Floats":
        """A maximin model's outcomes, for a matrix or a frame with a column for each of its terms."""
        if self.maximin is None:
            raise InputError(
                "Only a maximin study's whole result, not a site's copy, has a model that predicts."
            )
        return self.maximin.predict(data)


def _or_fail(drawing: "Drawing | None", content: str) -> "Drawing":
    if drawing is None:
        raise InputError(f"This result holds no {content}; `summary()` shows what it has.")
    return drawing
