"""The report: one HTML file with no script, which loads nothing. The console shows the same sections."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rifl.report import summary
from rifl.report.exhibits import Exhibit, Facts, Prose, Section
from rifl.report.paper import Paper
from rifl.report.safe import printable
from rifl.report.tables import Extra, Table
from rifl.report.wording import names
from rifl.results.findings import Findings

STYLE = (files(__package__) / "static" / "report.css").read_text("utf-8")
POLICY = f"default-src 'none'; style-src 'sha256-{b64encode(sha256(STYLE.encode()).digest()).decode()}'"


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
templates.globals["names"] = names
templates.filters["zip"] = zip
templates.filters["svg"] = lambda drawing: Markup(drawing.to_svg())
templates.tests |= {
    kind.__name__: lambda value, kind=kind: isinstance(value, kind)
    for kind in (Exhibit, Facts, Prose, Section, Table)
}


def report(paper: Paper) -> str:
    page = templates.get_template("report.html")
    return page.render(study=paper.study, paper=paper, style=Markup(STYLE), policy=POLICY)


def notebook_view(findings: Findings) -> str:
    return templates.get_template("notebook.html").render(study=findings, blocks=summary.blocks(findings))


def sections(findings: Findings, digest: str | None, extra: Extra | None = None) -> dict[str, Any]:
    """What `sections.html` needs."""
    return {"study": findings, "paper": Paper(findings, digest, extra)}
