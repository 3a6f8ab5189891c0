"""The site's data sets, policy and health. Only whoever can edit site.toml changes the policy."""

from fastapi import APIRouter, Request, Response

from rifl.analyses.table import words_of
from rifl.report.exhibits import Facts
from rifl.text import listing
from rifl_agent.commands.doctor import examine
from rifl_agent.console.pages import OwnSite, pages
from rifl_agent.console.sessions import SignedIn
from rifl_agent.storage.policy import Policy, Scope, StandingRule
from rifl_agent.storage.source import Source
from rifl_agent.sync import heartbeat

router = APIRouter()


@router.get("/data")
def show_data(request: Request, site: OwnSite, _: SignedIn) -> Response:
    datasets = {alias: _dataset(source) for alias, source in site.config.datasets.items()}
    asking = [asked for asked in site.requests() if asked.understood]
    return pages.render(request, "data.html", datasets=datasets, asking=asking)


@router.get("/policy")
def show_policy(request: Request, site: OwnSite, _: SignedIn) -> Response:
    policy = site.config.policy
    return pages.render(
        request,
        "policy.html",
        exact=policy.exact,
        permitted=Facts(_scope(policy)),
        protection=_protection(policy),
        rules=[_rule(rule) for rule in policy.approve],
        stewards=site.store.stewards.all(),
    )


@router.get("/health")
def show_health(request: Request, site: OwnSite, _: SignedIn) -> Response:
    running, beat = heartbeat.is_running(site.folder), heartbeat.last(site.folder)
    context = {"findings": list(examine(site)), "unsent": len(site.store.outbox())}
    return pages.render(request, "health.html", running=running, beat=beat, **context)


def _dataset(source: Source) -> Facts:
    """A database's address may hold its password."""
    codes = (
        f'{column}: "{code}" means {meaning or "not known"}'
        for column, own in source.codes.items()
        for code, meaning in own.items()
    )
    return Facts(
        {
            "File": str(source.path or ""),
            "Database query": source.query,
            "Patients are told apart by": source.identifier
            or "No column is named, so each row is a patient.",
            "Columns": "\n".join(f'{name} is "{local}" here' for name, local in source.columns.items()),
            "Codes": "\n".join(codes),
            "Units": "\n".join(f"{name} is multiplied by {by:g}" for name, by in source.multiply.items()),
            "Also means not known": listing(source.missing, 50),
        }
    )


def _scope(scope: Scope) -> dict[str, str]:
    def among(names: tuple[str, ...] | None) -> str:
        return "Any" if names is None else listing(names, len(names)) or "None"

    kinds = tuple(words_of(kind).title for kind in scope.analyses)
    return {
        "Kinds of analysis": among(kinds),
        "Data sets": among(scope.datasets),
        "Columns": among(scope.columns),
    }


def _rule(rule: StandingRule) -> Facts:
    shared = "Covered too" if rule.share_estimates else "Not covered"
    return Facts(_scope(rule) | {"Studies that show other hospitals our estimates": shared})


def _protection(policy: Policy) -> Facts:
    least = policy.minimums
    return Facts(
        {
            "Noise": "Off" if policy.exact else "On, as large as one patient's influence on each number",
            "Fewest patients": f"{least.patients}, and {least.patients_per_term:g} for each term of a model",
            "Fewest events": str(least.events),
            "Fewest patients behind an effect": str(least.term_support),
            "A person must look after": f"{policy.similar_releases} similar answers",
            "Faulty data": "Wait to be mended" if policy.on_faults == "wait" else "Decline at once",
        }
    )
