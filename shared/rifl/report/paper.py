"""The report, in the order of a paper: the finding, methods, results, and a supplement."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from rifl.report import (
    controls,
    descriptions,
    effects,
    feasibility,
    methods,
    observational,
    patients,
    reading,
    risks,
    subgroups,
    supplement,
    tables,
)
from rifl.report.descriptions import Described
from rifl.report.exhibits import Block, Exhibit, Prose, Section, exhibits_in, numbered
from rifl.report.tables import Extra
from rifl.report.wording import attendance, explanations, finding, names
from rifl.results.findings import Findings


class Paper:
    def __init__(self, study: Findings, digest: str | None = None, extra: Extra | None = None) -> None:
        self.study, self.digest, self._extra = study, digest, extra
        self._each, self._leading = reading.stated(study), reading.leading(study)
        self._described = [found for one in self._each if (found := Described.of(one))]
        self.several = len(self._each) > 1

    @property
    def front_matter(self) -> list[str]:
        description = self.study.run.study.description.replace("\t", " ") if self.study.run else ""
        return [names.subtitle(self.study), methods.dates(self.study), description]

    @cached_property
    def main_text(self) -> list[Block]:
        if self.study.analysis == "feasibility":
            return numbered(feasibility.blocks(self.study))
        sections = [
            Section("Methods", [Prose(methods.paragraphs(self.study), "methods")]),
            Section("Results", list(self.results())),
        ]
        return numbered([*self.finding(), *sections])

    @cached_property
    def supplement(self) -> list[Block]:
        if self.study.analysis == "feasibility":
            return []
        parts = [*(self._by_analysis() if self.several else self._evidence(self._each[0])), *self._levels()]
        explained = Section("How to read this", [Prose(explanations.needed(self.study))])
        return numbered([Section("Supplement", parts), explained], "S")

    @property
    def exhibits(self) -> Iterator[Exhibit]:
        """The supplement is made only for one who reads that far."""
        yield from exhibits_in(self.main_text)
        yield from exhibits_in(self.supplement)

    @property
    def identifiers(self) -> dict[str, str]:
        return methods.identifiers(self.study, self.digest)

    def finding(self) -> Iterator[Block]:
        for one in self._leading:
            box, cautions = supplement.opening(one)
            assert isinstance(box, Prose)
            first, *rest = box.paragraphs
            beside = [
                descriptions.sentence(described.findings)
                for described in self._described
                if described.findings.name != one.name and _is_about(described, one)
            ]
            lead = f"{one.name}. {first}" if self.several else first
            yield from (replace(box, paragraphs=[lead, *beside[:1], *rest]), cautions)

    def results(self) -> Iterator[Block]:
        compared = [one for one in self._each if one.targets and not reading.is_control(one)]
        yield Section("Patients at this site" if self.study.own_site else "Patients", list(self._patients()))
        yield Section("Imputation and weights", observational.exhibits(self._leading[0]))
        yield Section("Absolute risks", list(self._risks()))
        yield Section("Effects", list(self._effects(compared)))
        yield Section(
            "Subgroups", [block for one in self._each for block in subgroups.blocks(self.study, one)]
        )
        yield Section(
            "Negative controls", list(controls.blocks([*filter(reading.is_control, self._each)], self._extra))
        )

    def _patients(self) -> Iterator[Block]:
        first = self._leading[0]
        if not self._described:
            whose = f" ({first.name})" if self.several else ""
            yield Exhibit(f"Patient flow{whose}", patients.flow_figure(first))
            yield Exhibit(f"Baseline characteristics{whose}", patients.baseline(first), patients.note(first))
            return
        yield descriptions.flow_figure(self._described[0])
        listed = [described for described in self._described if described.found.columns]
        for described in listed:
            table = descriptions.baseline(described)
            yield replace(table, title=f"{table.title} ({described.findings.name})") if listed[1:] else table
        yield from descriptions.outcomes(self._described)

    def _risks(self) -> Iterator[Exhibit]:
        for one in self._each:
            for exhibit in risks.exhibits(one):
                yield replace(exhibit, title=f"{exhibit.title} ({one.name})") if self.several else exhibit

    def _effects(self, each: Sequence[Findings]) -> Iterator[Block]:
        if self.several:
            yield effects.table("Effects, by analysis", each, self._extra)
            yield from effects.forests(each)
        else:
            yield from supplement.all_targets(self._each[0], self._extra)
        for one in each:
            yield from effects.curves(one, named=self.several)
        for one in self._leading:
            yield from supplement.site_shares(one)
            if one.targets and not attendance.nobody(one):
                yield supplement.site_forest(one, one.targets[0])

    def _by_analysis(self) -> Iterator[Section]:
        for one in self._each:
            leads = self._leads(one)
            blocks = [
                Prose([names.subtitle(one)], "quiet"),
                *([] if leads else [*supplement.opening(one), *supplement.site_shares(one)]),
                *supplement.all_targets(one, self._extra),
                *self._evidence(one),
            ]
            yield Section(one.name, blocks, "open" if leads else "closed", _figures(one))

    def _evidence(self, one: Findings) -> Iterator[Block]:
        if self.several and not self._described and one.name != self._leading[0].name:
            yield Exhibit("Baseline characteristics", patients.baseline(one), patients.note(one))
        if one.name != self._leading[0].name:
            yield from observational.exhibits(one)
        yield from supplement.evidence(one, len(self._each), has_forest=self._leads(one))

    def _levels(self) -> Iterator[Section]:
        stated = {one.name for one in self._each}
        for one in (one for one in self.study.each() if one.name not in stated):
            estimates: Iterator[Exhibit] = (
                Exhibit(f"The sites' estimates: {names.title(one, target)}", tables.estimates(one, target))
                for target in effects.main_targets(one)
            )
            absences = Exhibit("Sites that gave nothing", tables.absences(one))
            estimates = chain(effects.curves(one, named=False), estimates)
            yield Section(
                names.analysis(one), [*supplement.opening(one), *estimates, absences], "closed", _figures(one)
            )

    def _leads(self, one: Findings) -> bool:
        return any(one.name == lead.name for lead in self._leading)


def _figures(findings: Findings) -> str:
    return finding.figures(findings, findings.targets[0]) if len(findings.targets) == 1 else ""


def _is_about(described: Described, findings: Findings) -> bool:
    """Whether it counts the same outcome among the same patients."""
    ours, theirs = described.planned, findings.planned
    return theirs is not None and (ours.model.outcome, ours.include) == (theirs.model.outcome, theirs.include)
