"""A study, as its file and the REST body give it: a cohort, and named analyses of it."""

import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from rifl import limits
from rifl.errors import InputError
from rifl.files import read_text
from rifl.schema import Digest, Name, describe
from rifl.study.analysis import Analysis, Purpose, described_once
from rifl.study.assumptions import AgreeOn, Alpha, Assumptions, Majority, Resamples
from rifl.study.covariates import AnyGrouping
from rifl.study.covariates.covariate import Grouping
from rifl.study.criteria import Criteria
from rifl.study.durations import Duration
from rifl.study.inheritance import ModelChanges, amended
from rifl.study.kinds import AnyOptions
from rifl.study.labels import Labels, require_used
from rifl.study.model import Model
from rifl.study.options import Regression, Role
from rifl.study.parts import Distinct, Part, require_distinct
from rifl.study.subgroups import levels_of
from rifl.study.targets import Targets

_INHERITED = ("arm", "targets", "majority", "agree_on", "alpha", "simultaneous", "resamples")
_NAME, _GROUPING = TypeAdapter[str](Name), TypeAdapter[Grouping](AnyGrouping, config={"defer_build": True})

Arm = Annotated[
    Name | AnyGrouping,
    BeforeValidator(lambda given: (_NAME if isinstance(given, str) else _GROUPING).validate_python(given)),
]
Groupings = Annotated[tuple[Arm, ...], Field(max_length=limits.SUBGROUPS)]


class NamedAnalysis(Assumptions):
    """One of a study's `analyses`. It takes from the study whatever it does not state."""

    name: Name
    like: Name | None = None
    """An earlier analysis, to inherit from in place of the study."""
    role: Purpose | None = None
    analysis: AnyOptions | None = None
    model: ModelChanges | None = None
    arm: Arm | None = None
    include: Criteria = ()
    """These apply besides those that it inherits."""
    targets: Targets | None = None
    subgroups: Groupings = ()
    resamples: Resamples | None = None


class Study(Part):
    model_config = ConfigDict(serialize_by_alias=True)

    name: Name
    description: str = Field(default="", max_length=5000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f-\x9f]*$")
    ethics: Name | None = None
    """The reference of its ethics approval, which each hospital sees."""
    dataset: Name = "default"
    sites: Annotated[tuple[Name, ...], Field(max_length=limits.SITES), Distinct] | None = None
    """By default, every enrolled site."""
    analysis: AnyOptions = Regression()
    model: Model | None = None
    """The study's one model, or what its `analyses` inherit."""
    arm: Arm | None = None
    """The groups that descriptions and absolute risks compare: a covariate, or the name of one."""
    subgroups: Groupings = ()
    """Likewise. The model is also fitted in each level of each."""
    named: tuple[NamedAnalysis, ...] = Field(default=(), alias="analyses", max_length=limits.ANALYSES)
    include: Criteria = ()
    targets: Targets | None = None
    """By default, every term."""
    majority: Majority = Majority()
    agree_on: AgreeOn = "target"
    alpha: Alpha = 0.05
    simultaneous: bool = False
    resamples: Resamples = 1000
    seed: int | None = Field(default=None, ge=0, lt=2**53)
    """By default, the coordinator draws one."""
    deadline: Duration = "7d"
    """How long each round stays open, as in `90s`, `30m`, `48h` or `7d`."""
    quorum: int | None = Field(default=None, ge=1, le=limits.SITES)
    """How many sites must have replied for a round to close at its deadline; by default, more than half."""
    share_estimates: bool = False
    """Whether every site gets the other sites' estimates and standing."""
    labels: Labels = {}
    """Words for the results, by an outcome's column, or by a covariate's name or column."""
    repeats: Digest | None = None
    """The hash of the study of which this is a later version."""

    @classmethod
    def from_text(cls, text: str, source: str = "The study") -> Self:
        """Read TOML or JSON."""
        if "\0" in text:
            raise InputError(f"{source} is not UTF-8 text, as a study must be. Save it as UTF-8.")
        if text.lstrip().startswith("{"):
            return cls.parse(text, source)
        try:
            return cls.parse(tomllib.loads(text), source)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{source} is not valid TOML: {error}") from None
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{source} holds a number with thousands of digits. Correct it.") from None

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        try:
            if Path(path).stat().st_size > limits.BODY_BYTES:
                raise InputError(f"{path} is too large for a study. Give the study's TOML or JSON file.")
            text = read_text(Path(path))
        except OSError as error:
            raise InputError(f"Cannot read the study {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, as a study must be. Save it as UTF-8.") from None
        return cls.from_text(text, str(path))

    @cached_property
    def analyses(self) -> tuple[Analysis, ...]:
        """Each with all that it inherits, and then the levels of their subgroups.

        A study of one model is one analysis, under the study's name."""
        listed = self.named or [NamedAnalysis(name=self.name, subgroups=self.subgroups)]
        fields: dict[str | None, dict[str, Any]] = {None: self._inheritance()}
        resolved: list[Analysis] = []
        levels: list[Analysis] = []
        for at, own in enumerate(listed):
            with self._blaming(at):
                if own.like not in fields:
                    raise ValueError(f"like: {own.like!r} is not the name of an earlier analysis")
                fields[own.name] = _restated(fields[own.like], own)
                resolved.append(self._resolved(own, fields[own.name]))
                subgroups = [self._grouping("subgroups", by, fields[own.name]) for by in own.subgroups]
                if len(listed) + len(levels) + sum(len(by.categories) for by in subgroups) > limits.ANALYSES:
                    raise ValueError(
                        f"subgroups: their levels make over {limits.ANALYSES} analyses; list fewer"
                    )
                levels += levels_of(resolved[-1], subgroups)
        return (*described_once(resolved), *levels)

    @property
    def schedule(self) -> tuple[Role, ...]:
        """Whom each round asks. Analyses that share a study have the same schedule."""
        return self.analyses[0].schedule

    @property
    def target_site(self) -> str | None:
        return self.analyses[0].target_site

    def columns_at(self, site: str) -> tuple[str, ...]:
        """Every column that a site reads, by the study's name for it."""
        return tuple(
            dict.fromkeys(use.column for analysis in self.analyses for use in analysis.uses_at(site))
        )

    def reanalysed(self, assumptions: Assumptions) -> "Study":
        changes = assumptions.stated
        named = [analysis.model_copy(update=changes) for analysis in self.named]
        fields = {name: value for name, value in self.parts.items() if name != "named"}
        return Study.parse(fields | changes | {"analyses": named}, "The re-analysis")

    def require_decided(self) -> None:
        if any(analysis.majority.undecided for analysis in self.analyses):
            raise InputError(
                "The study's `majority` is undecided, and it must be chosen before anyone sees a result. "
                "`rifl plan` shows what each choice would buy; `majority = {}` means most sites."
            )

    def require_sites(self, sites: Collection[str]) -> None:
        """Raise `ValueError` unless the study can run at these sites."""
        sources = len(set(sites) - {self.target_site})
        if self.quorum and self.quorum > sources:
            raise ValueError(
                f"quorum: {self.quorum} is more than the {sources} sites that take part; lower it"
            )
        for at, analysis in enumerate(self.analyses[: len(self.named) or 1]):
            with self._blaming(at):
                analysis.require_sites(sites)

    @contextmanager
    def _blaming(self, at: int) -> Iterator[None]:
        """Say which analysis is at fault, if the study lists any."""
        try:
            yield
        except ValueError as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            raise ValueError(f"analyses[{at}]: {cause}" if self.named else cause) from None

    def _inheritance(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in (*_INHERITED, "include")}
        return fields | {"options": self.analysis, "model": self.model or Model()}

    def _resolved(self, own: NamedAnalysis, fields: dict[str, Any]) -> Analysis:
        options, arm = fields["options"], fields["arm"] and self._grouping("arm", fields["arm"], fields)
        if not options.TAKES_TARGETS:
            if own.targets or (self.targets and not self.named):
                raise ValueError(f"remove `targets`: a {options.kind} analysis has its own")
            agree_on = fields["agree_on"] if isinstance(fields["agree_on"], str) else "target"
            fields = fields | {"targets": None, "agree_on": agree_on}
        stated = {"name": own.name, "role": own.role, "arm": arm}
        analysis = Analysis.model_validate(
            fields | stated | {"model": options.model_of(fields["model"], arm)}
        )
        if len(self.named) > 1 and len(analysis.schedule) > 1:
            raise ValueError("it takes several rounds, so give it a study of its own")
        return analysis

    def _grouping(self, field: str, given: str | Grouping, fields: dict[str, Any]) -> Grouping:
        """A name stands for a covariate of the analysis, or else of the study, or for a described column."""
        if not isinstance(given, str):
            return given
        options = (self.analysis, *(own.analysis for own in self.named))
        covariates = (
            *(column for kind in options for column in getattr(kind, "columns", None) or ()),
            *(self.model.covariates if self.model else ()),
            *fields["model"].covariates,
        )
        known = {covariate.label: covariate for covariate in covariates if isinstance(covariate, Grouping)}
        if given not in known:
            raise ValueError(
                f"{field}: {given!r} is no covariate with `levels` or `cuts`; name one that is, or write "
                'it out, as in { column = "SEX", levels = ["F", "M"] }'
            )
        return known[given]

    @field_validator("named", mode="before")
    @classmethod
    def _are_narrow(cls, given: Any) -> Any:
        """Judged before any is read, since reading many wide models takes many seconds."""
        for at, analysis in enumerate(given if isinstance(given, list) and len(given) > 1 else ()):
            match analysis:
                case {"model": {"covariates": list(covariates)}} if len(covariates) > limits.TERMS:
                    raise ValueError(
                        f"`analyses[{at}]` has over {limits.TERMS} covariates, so give it a study of its own"
                    )
        return given

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.named and self.subgroups:
            raise ValueError("move `subgroups` into each of the `analyses` that needs them")
        if len({analysis.kind == "feasibility" for analysis in self.analyses}) > 1:
            raise ValueError("feasibility comes before any result, so give it a study of its own")
        require_distinct((analysis.name for analysis in self.analyses), "rename one of these `analyses`")
        if (targets := sum(len(analysis.target_names) for analysis in self.analyses)) > limits.STUDY_TARGETS:
            raise ValueError(
                f"analyses: {targets:,} targets are more than {limits.STUDY_TARGETS:,}; list fewer `targets`"
            )
        if self.labels:
            require_used(self.labels, self.analyses)
        if self.sites is not None:
            self.require_sites(self.sites)
        return self


def _restated(inherited: dict[str, Any], own: NamedAnalysis) -> dict[str, Any]:
    stated = {name: value for name in _INHERITED if (value := getattr(own, name)) is not None}
    return (
        inherited
        | stated
        | {
            "options": own.analysis or inherited["options"],
            "include": inherited["include"] + own.include,
            "model": amended(inherited["model"], own.model) if own.model else inherited["model"],
        }
    )
