"""A result's files. Python, the command line, REST and the console all take them from here."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from rifl.errors import InputError
from rifl.report import page, records
from rifl.report.drawing import Drawing
from rifl.report.exhibits import Exhibit, exhibits_in
from rifl.report.paper import Paper
from rifl.report.tables import Table

MEDIA_TYPES = {
    "csv": "text/csv",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "html": "text/html",
    "pdf": "application/pdf",
    "png": "image/png",
    "svg": "image/svg+xml",
    "zip": "application/zip",
}
WHOLE = {
    "report.html": "The report",
    "report.docx": "The report, for Word",
    "report.zip": "The report, with each table and figure as a file",
    "targets.csv": "Every target's numbers",
    "sites.csv": "Every site's numbers",
}
_CSV = "utf-8-sig"  # Excel needs the mark for UTF-8


def titles(paper: Paper) -> dict[str, str]:
    """Each file's name, and what it holds."""
    each = {name: f"{one.number}. {one.title}" for one in paper.exhibits for name in files_of(one)}
    return WHOLE | each


def files_of(exhibit: Exhibit) -> list[str]:
    formats = ["csv"] if isinstance(exhibit.content, Table) else ["svg", "pdf", "png"]
    return [f"{exhibit.stem}.{format}" for format in formats]


def content(paper: Paper, name: str) -> bytes:
    match name:
        case "report.html":
            return page.report(paper).encode()
        case "report.docx":
            from rifl.report.word import document

            return document(paper)
        case "report.zip":
            return _archive(paper)
        case "targets.csv":
            return records.to_csv(records.target_records(paper.study)).encode(_CSV)
        case "sites.csv":
            return records.to_csv(records.site_records(paper.study)).encode(_CSV)
    for exhibit in paper.exhibits:
        if name in files_of(exhibit):
            return _encoded(exhibit, name)
    raise InputError(f"The result has no file {name!r}. Ask for one such as report.docx or table-1.csv.")


def _encoded(exhibit: Exhibit, name: str) -> bytes:
    if isinstance(exhibit.content, Drawing):
        return exhibit.content.to_bytes(name.rpartition(".")[2])
    assert exhibit.content
    return exhibit.content.to_csv().encode(_CSV)


def _archive(paper: Paper) -> bytes:
    """The supplement's many figures come as SVG alone, since painting each takes a while."""
    files = {name: content(paper, name) for name in WHOLE if name != "report.zip"}
    listed = [["file", "holds"], *([name, WHOLE[name]] for name in files)]
    for blocks, formats in ((paper.main_text, None), (paper.supplement, 1)):
        for exhibit in exhibits_in(blocks):
            for name in files_of(exhibit)[:formats]:
                files[name] = _encoded(exhibit, name)
                listed.append([name, f"{exhibit.number}. {exhibit.title}. {exhibit.note}".strip()])
    files["contents.csv"] = Table(listed[0], listed[1:]).to_csv().encode(_CSV)
    archive = BytesIO()
    with ZipFile(archive, "w", ZIP_DEFLATED) as packed:
        for name, data in files.items():
            packed.writestr(name, data)
    return archive.getvalue()
