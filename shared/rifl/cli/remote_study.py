"""`rifl study`."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, echo

from rifl.cli import remote_views as views
from rifl.cli.remote_outputs import spare_state
from rifl.cli.terminal import AsJson, Commands, Report, print_json, print_table, say, show_result
from rifl.errors import InputError
from rifl.report.safe import printable

if TYPE_CHECKING:
    from rifl.client import Client
    from rifl.report.result import Result
    from rifl.wire.api import SiteProgress, StudyStatus

study = Commands("Create studies at a coordinator, follow them and read their results.")

ProfileOption = Annotated[
    Path | None, Option(envvar="RIFL_PROFILE", metavar="FILE", help="Your profile, from the operator.")
]
StudyArgument = Annotated[str, Argument(help="The study's id.")]
Label = Annotated[str | None, Option(help="Of a re-analysis; by default, the published result.")]
Key = Annotated[str | None, Option(help="Any text; repeating it never makes a second study.")]
Wait = Annotated[bool, Option("--wait", help="Wait for the result, and show it.")]
Csv = Annotated[
    Path | None, Option(metavar="FILE", callback=spare_state, help="Also save one row for each target.")
]
State = Literal["open", "stalled", "recovering", "analysing", "published", "disputed", "failed", "cancelled"]


def connect(profile: Path | None) -> "Client":
    from rifl.client import Client

    return Client.from_profile(profile)


@study.command()
def template() -> None:
    """Print a study file to start from."""
    from rifl.study.template import TEMPLATE

    echo(TEMPLATE, nl=False)


@study.command()
def create(
    file: Annotated[Path, Argument(help="The study, in TOML or JSON.")],
    key: Key = None,
    wait: Wait = False,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Freeze a study and send it to its sites."""
    from rifl.study.study import Study

    specification = Study.from_file(file)
    with connect(profile) as client:
        _follow(client, client.create_study(specification, key=key), wait, as_json)


@study.command()
def repeat(
    id: StudyArgument,
    site: Annotated[
        list[str] | None, Option(help="A site to ask. Repeatable; by default, all that are enrolled today.")
    ] = None,
    key: Key = None,
    wait: Wait = False,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a study's protocol again, as a later version of it."""
    with connect(profile) as client:
        _follow(client, client.repeat(id, sites=site or None, key=key), wait, as_json)


@study.command()
def compare(id: StudyArgument, profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """Show a study's published versions side by side."""
    with connect(profile) as client:
        comparison = client.compare(id)
    if as_json:
        print_json(comparison)
    else:
        echo(str(comparison))


@study.command("list")
def list_studies(
    state: State | None = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="The most to show.")] = 50,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """List the studies, newest first."""
    with connect(profile) as client:
        views.listing(
            islice(client.studies(state=state), limit),
            ("Id", "Name", "Analysis", "State", "By", "Created"),
            lambda s: (s.id, s.name, s.analysis, s.state, s.created_by, views.when(s.created_at)),
            as_json,
        )


@study.command()
def status(id: StudyArgument, profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """Show each site's progress."""
    with connect(profile) as client:
        _show_status(client.status(id), as_json)


@study.command()
def cancel(
    id: StudyArgument, label: Label = None, profile: ProfileOption = None, as_json: AsJson = False
) -> None:
    """End a study, or one re-analysis, without a result. A running analysis stops."""
    with connect(profile) as client:
        _show_status(client.cancel(id, label=label), as_json)


@study.command()
def retry(
    id: StudyArgument, label: Label = None, profile: ProfileOption = None, as_json: AsJson = False
) -> None:
    """Run a failed or cancelled analysis again, on the stored answers."""
    with connect(profile) as client:
        _show_status(client.retry(id, label=label), as_json)


@study.command()
def resume(id: StudyArgument, profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """After a restore, go on without the records of the sites that have not returned them."""
    with connect(profile) as client:
        _show_status(client.resume(id), as_json)


@study.command()
def extend(
    id: StudyArgument,
    deadline: Annotated[str, Argument(help="From now, as in 48h or 7d.")],
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Give the open round a later deadline."""
    with connect(profile) as client:
        _show_status(client.extend(id, deadline), as_json)


@study.command()
def close(id: StudyArgument, profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """Close the open round now, if its quorum holds."""
    with connect(profile) as client:
        _show_status(client.close_round(id), as_json)


@study.command("wait")
def wait_for_result(
    id: StudyArgument,
    timeout: Annotated[float | None, Option(min=0, help="Give up after this many seconds.")] = None,
    label: Label = None,
    csv: Csv = None,
    report: Report = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Wait for the result, and show it."""
    with connect(profile) as client:
        _show(client.wait(id, label=label, timeout=timeout, watch=delay_printer()), as_json, csv, report)


@study.command()
def result(
    id: StudyArgument,
    label: Label = None,
    csv: Csv = None,
    report: Report = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a result, having checked its signature."""
    with connect(profile) as client:
        _show(client.result(id, label=label), as_json, csv, report)


@study.command()
def reanalyse(
    id: StudyArgument,
    label: Annotated[str, Argument(help="A name for the new result.")],
    majority_sites: Annotated[int | None, Option(help="Assume that this many sites agree.")] = None,
    majority_share: Annotated[float | None, Option(help="Or this share of the sites.")] = None,
    majority_patients: Annotated[
        float | None, Option(help="Or sites with over this share of patients.")
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=N", help="With a share of patients: a site's size, if it was silent. Repeatable."
        ),
    ] = None,
    agree_on: Annotated[list[str] | None, Option(help="model, target, or a term. Repeatable.")] = None,
    alpha: float | None = None,
    simultaneous: bool | None = None,
    csv: Csv = None,
    report: Report = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a new, labelled result from the stored answers. The published one stays as it is."""
    chosen = {"sites": majority_sites, "share": majority_share, "patients": majority_patients}
    majority: dict[str, object] = {name: value for name, value in chosen.items() if value is not None}
    terms, sizes = tuple(agree_on or ()), dict(map(_size, size or ()))
    with connect(profile) as client:
        if majority_patients or sizes:
            planned = client.plan(id).study.majority
            majority = (majority or {"patients": planned.patients}) | {"sizes": planned.sizes | sizes}
        client.reanalyse(
            id,
            label,
            majority=majority or None,
            agree_on="model" if terms == ("model",) else "target" if terms == ("target",) else terms or None,
            alpha=alpha,
            simultaneous=simultaneous,
        )
        _show(client.wait(id, label=label), as_json, csv, report)


@study.command()
def bundle(
    id: StudyArgument, file: views.OutputFile, label: Label = None, profile: ProfileOption = None
) -> None:
    """Save the study, the signed answers and the result, for `rifl verify`."""
    with connect(profile) as client:
        file.write_bytes(client.bundle(id, label=label).to_bytes())
    say(f"Saved {file}. It holds every site's estimates.")


def _size(text: str) -> tuple[str, int]:
    name, _, patients = map(str.strip, text.rpartition("="))
    if not (name and patients.isdecimal()):
        raise InputError(f'--size {text!r} is not NAME=N. Write it as in --size "North=1200".')
    return name, int(patients)


def _follow(client: "Client", created: "StudyStatus", wait: bool, as_json: bool) -> None:
    if wait:
        echo(f"Waiting for study {created.id}.", err=True)
        _show(client.wait(created.id, watch=delay_printer()), as_json)
    else:
        _show_status(created, as_json)


def _show(result: "Result", as_json: bool, csv: Path | None = None, report: Path | None = None) -> None:
    show_result(result, as_json=as_json, report=report)
    if csv:
        csv.write_text(result.to_csv(), "utf-8", newline="")


def _show_status(status: "StudyStatus", as_json: bool) -> None:
    from rifl.report.wording.attendance import nobody_in

    if as_json:
        return print_json(status)
    say(f'Study {status.id}, "{status.name}": {status.state}. {status.error or nobody_in(status)}'.strip())
    say(f"Hospitals know it by its hash, {status.hash}.")
    if status.state in ("open", "stalled"):
        say(f"Round {status.round} of {status.rounds} has its deadline at {views.when(status.deadline)}.")
    for notice in filter(None, (status.recovery_notice, status.dispute_notice, status.upgrade_notice)):
        say(notice)
    for number, version in enumerate(status.versions, start=1):
        which = "this one" if version.id == status.id else version.id
        say(f"Version {number} ({which}), created {views.when(version.created_at)}: {version.state}.")
    for reanalysis in status.reanalyses:
        say(f'Re-analysis "{reanalysis.label}": {reanalysis.state}. {reanalysis.error or ""}'.strip())
    rounds = (f"Round {number}" for number in range(1, status.round + 1))
    rows = (
        (
            site.name,
            *site.rounds_in_words,
            _remark(site),
            "yes" if site.acknowledged else "",
        )
        for site in status.sites
    )
    return print_table(("Site", *rounds, "Reason", "Has its copy"), rows)


def _remark(site: "SiteProgress") -> str:
    from rifl.disclosure.refusals import REASONS

    if site.upgrade_needed:
        return "upgrade needed"
    if site.reason:
        return REASONS[site.reason]
    return "" if "waiting" in site.rounds else site.delay_in_words


def delay_printer() -> Callable[["StudyStatus"], None]:
    """Says what holds a study up, each time that changes."""
    said = ""

    def watch(status: "StudyStatus") -> None:
        nonlocal said
        news = status.recovery_notice or (status.delays and f"Waiting for {status.delays}")
        if news not in ("", said):
            echo(printable(news), err=True)
        said = news

    return watch
