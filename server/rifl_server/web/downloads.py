"""A result's files, as REST and the console both send them."""

from typing import Annotated

from fastapi import Path, Response

from rifl.errors import InputError, RefusedError
from rifl.report.result import Result
from rifl.report.safe import file_name

FileName = Annotated[str, Path(pattern=r"^[a-z0-9-]{1,40}\.[a-z]{3,4}$", examples=["report.docx"])]


def file_of(result: Result, name: str) -> Response:
    from rifl.report.downloads import MEDIA_TYPES  # it brings Matplotlib

    try:
        content = result.file(name)
    except InputError as error:
        raise RefusedError(str(error), 404) from None
    assert result.run
    return attachment(content, result.run.id, result.run.label, name, MEDIA_TYPES[name.rpartition(".")[2]])


def attachment(
    content: str | bytes, study_id: str, label: str | None, name: str, media_type: str = "application/json"
) -> Response:
    headers = {"content-disposition": f'attachment; filename="{file_name(study_id, label, name)}"'}
    return Response(content, headers=headers, media_type=media_type)
