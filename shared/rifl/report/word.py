"""The report as a Word document: its text, every table, and the figures of its main text."""

from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO

import docx
from docx.document import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml.ns import qn
from docx.oxml.parser import OxmlElement
from docx.shared import Cm, Emu, Pt

from rifl.report.drawing import Drawing
from rifl.report.exhibits import Block, Exhibit, Prose, Section
from rifl.report.paper import Paper
from rifl.report.safe import printable
from rifl.report.tables import Table

_MARGIN, _TEXT_WIDTH = Cm(2), Cm(17)  # on A4
_DPI = 200
_SMALL = Pt(8.5)


def document(paper: Paper) -> bytes:
    word = docx.Document()
    page, about = word.sections[0], word.core_properties
    page.page_width, page.page_height, page.left_margin, page.right_margin = (
        Cm(21),
        Cm(29.7),
        _MARGIN,
        _MARGIN,
    )
    about.title, about.author, about.comments = printable(paper.study.name), "", ""
    about.created = about.modified = datetime.now(UTC)
    word.styles["Light Shading"].font.size = _SMALL

    word.add_heading(printable(paper.study.name), 0)
    _write(word, [Prose(paper.front_matter), *paper.main_text], 1, figures=True)
    run = Section(
        "This run", [Prose([f"{name}: {value}" for name, value in paper.identifiers.items()], "note")]
    )
    _write(word, [*paper.supplement, run], 1, figures=False)
    content = BytesIO()
    word.save(content)
    return content.getvalue()


def _write(word: Document, blocks: Sequence[Block], depth: int, *, figures: bool) -> None:
    for block in blocks:
        match block:
            case Section(heading, parts):
                word.add_heading(printable(heading), depth)
                _write(word, parts, depth + 1, figures=figures)
            case Prose(paragraphs, kind):
                for text in filter(None, paragraphs):
                    word.add_paragraph().add_run(printable(text)).font.size = (
                        _SMALL if kind == "note" else None
                    )
            case Exhibit(content=Table() as table):
                _caption(word, block, leads=True)
                _table(word, table)
                word.add_paragraph().add_run(printable(block.note)).font.size = _SMALL
            case Exhibit(content=Drawing() as whole) if figures:
                for drawing in block.sheets or [whole]:
                    word.add_picture(BytesIO(drawing.to_bytes("png", dpi=_DPI)), width=_TEXT_WIDTH)
                _caption(word, block, leads=False)
                word.add_paragraph().add_run(printable(block.note)).font.size = _SMALL


def _caption(word: Document, exhibit: Exhibit, *, leads: bool) -> None:
    caption = word.add_paragraph(printable(f"{exhibit.number}. {exhibit.title}."), "Caption")
    caption.paragraph_format.keep_with_next = leads


def _table(word: Document, table: Table) -> None:
    grid = word.add_table(1 + len(table.rows), len(table.headers), "Light Shading")
    grid.autofit = False
    # The library has no setting for plain rows, or for a header that repeats on each page.
    grid._tbl.tblPr.xpath("w:tblLook")[0].attrib.update({qn("w:noHBand"): "1", qn("w:val"): "0620"})
    grid.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    needs = table.least_widths
    widths = [Emu(_TEXT_WIDTH * (need + 3) // (sum(needs) + 3 * len(needs))) for need in needs]
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = width
    for row, texts in zip(grid.rows, [table.headers, *table.rows], strict=True):
        for cell, text, header, width in zip(row.cells, texts, table.headers, widths, strict=True):
            cell.width, paragraph = width, cell.paragraphs[0]
            paragraph.add_run(printable(text)).bold = texts is table.headers
            if header in table.numeric:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
