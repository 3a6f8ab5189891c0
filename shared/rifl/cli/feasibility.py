"""`rifl feasibility`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from rifl.cli.remote_study import ProfileOption, connect, delay_printer
from rifl.cli.terminal import AsJson, Report, print_json, show_result


def feasibility(
    draft: Annotated[Path, Argument(help="A study file. Its `majority` may be undecided.")],
    deadline: Annotated[str | None, Option(help="As in 48h; by default, the draft's.")] = None,
    show: Annotated[bool, Option("--show", help="Only print the study that would be sent.")] = False,
    profile: ProfileOption = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Ask which sites have a draft study's columns, codes and patients. No effect is estimated."""
    from rifl.study.drafts import feasibility_of
    from rifl.study.study import Study

    study = feasibility_of(Study.from_file(draft), deadline)
    if show:
        return print_json(study.model_dump(mode="json", exclude_defaults=True))
    with connect(profile) as client:
        created = client.create_study(study)
        echo(
            f"Waiting for the sites. If you stop, `rifl study result {created.id}` shows it later.", err=True
        )
        result = client.wait(created.id, watch=delay_printer())
    return show_result(result, as_json=as_json, report=report)
