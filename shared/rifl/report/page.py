"""The report: one HTML file with no script, which loads nothing. The console shows the same sections."""

import math
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rifl.report import methods, patients, reading, tables
from rifl.report.drawing import Drawing
from rifl.report.figures import forest, ladder, scores, sensitivity, shares, votes
from rifl.report.safe import printable
from rifl.report.scale import p_is
from rifl.report.tables import Extra
from rifl.report.wording import attendance, differences, explanations, finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Target

STYLE = (files(__package__) / "static" / "report.css").read_text("utf-8")
POLICY = f"default-src 'none'; style-src 'sha256-{b64encode(sha256(STYLE.encode()).digest()).decode()}'"

_PAGE_HEIGHT = 1000  # pixels of a figure that print on one sheet
_MOST_DETAILED = 24
_MOST_SCORED = 40  # sites, the lowest first; the rest would be sheets of one colour
_FOREST_ROWS = 1000  # over all targets, which keeps a large consortium's report small


def _finalize(value: object) -> object:
    return printable(value) if type(value) is str else value


templates = Environment(
    loader=PackageLoader("rifl.report"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
)
for _module in (attendance, differences, explanations, finding, methods, names, patients, reading, tables):
    templates.globals[_module.__name__.rpartition(".")[2]] = _module
templates.globals["p_is"] = p_is
templates.filters["zip"] = zip
templates.filters["svg"] = lambda drawing: Markup(drawing.to_svg())


@dataclass(frozen=True)
class _Detail:
    target: Target
    forest: list[Drawing]
    ladder: Drawing | None
    sensitivity: Drawing | None
    votes: Drawing | None


def report(findings: Findings, digest: str | None = None, extra: Extra | None = None) -> str:
    page = templates.get_template("report.html")
    return page.render(sections(findings, digest, extra), style=Markup(STYLE), policy=POLICY)


def notebook_view(findings: Findings) -> str:
    return templates.get_template("notebook.html").render(study=findings)


def sections(findings: Findings, digest: str | None, extra: Extra | None = None) -> dict[str, Any]:
    """What `sections.html` needs."""
    each = findings.each()
    return {
        "study": findings,
        "digest": digest,
        "extra": extra,
        "parts": [_part(one, len(each)) for one in each],
        "most_scored": scores.MOST_TARGETS,
        "most_sites_scored": _MOST_SCORED,
        "most_in_graph": votes.MOST_IN_GRAPH,
    }


def _part(findings: Findings, among: int) -> dict[str, Any]:
    """What `analysis.html` needs. The analyses share the room for detailed figures."""
    sites = max((len(reading.estimated(target)) for target in findings.targets), default=0)
    detailed = findings.targets[: max(min(_MOST_DETAILED, _FOREST_ROWS // (sites or 1)) // among, 1)]
    if attendance.nobody(findings):
        detailed = ()
    comparable = len(findings.targets) > 1 and any(map(reading.headline, findings.targets))
    return {
        "findings": findings,
        "overview": _sheets(lambda rows: forest.targets(findings, rows), len(findings.targets))
        if comparable
        else [],
        "details": [_detail(findings, target) for target in detailed],
        "scores": scores.scores(findings, slice(_MOST_SCORED)),
        "shares": _sheets(lambda rows: shares.shares(findings, rows), len(shares.measured(findings))),
    }


def _detail(findings: Findings, target: Target) -> _Detail:
    return _Detail(
        target,
        _sheets(lambda rows: forest.forest(findings, target, rows), len(reading.estimated(target))),
        ladder.ladder(findings, target),
        sensitivity.sensitivity(findings, target),
        votes.votes(findings, target) if _votes_tell(target) else None,
    )


def _votes_tell(target: Target) -> bool:
    """A matrix says nothing if it is all one colour, or too large to name its sites."""
    pairs = target.pairs
    return pairs is not None and len(pairs.clique) < len(pairs.sites) <= votes.MOST_NAMED


def _sheets(draw: Callable[[slice], Drawing | None], rows: int) -> list[Drawing]:
    """A tall figure in equal parts, since a browser cannot break one across printed pages."""
    whole = draw(slice(None))
    if whole is None or whole.height <= _PAGE_HEIGHT:
        return [whole] if whole else []
    each = math.ceil(rows / math.ceil(whole.height / (_PAGE_HEIGHT - 200)))
    return [part for start in range(0, rows, each) if (part := draw(slice(start, start + each)))]
