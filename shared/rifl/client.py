"""The coordinator's REST API, for analysts and operators. Results are checked against the pinned key."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from rifl import limits
from rifl.errors import InputError, RefusedError, RiflError, TrustError, UnreachableError
from rifl.report.result import Result
from rifl.results.findings import Findings, SiteCopy
from rifl.schema import Message, describe
from rifl.study.assumptions import AgreeOn, Majority, Reanalysis
from rifl.study.study import Study
from rifl.text import listing
from rifl.wire import api, keys
from rifl.wire.messages import Bundle, Plan
from rifl.wire.transport import HttpClient

if TYPE_CHECKING:
    from rifl.report.versions import Comparison

T = TypeVar("T")

RETRY_PAUSES = (0.25, 1, 3)


class Client:
    """`Client.from_profile("me.json")`, as a context manager or closed with `close`."""

    def __init__(
        self, profile: api.Profile, *, trust_env: bool = True, transport: httpx.BaseTransport | None = None
    ) -> None:
        """With `trust_env`, the proxy variables and RIFL_CA_BUNDLE apply."""
        self.profile = profile
        self._http = HttpClient(
            profile.url,
            profile.authority,
            ca_bundle=os.environ.get("RIFL_CA_BUNDLE") if trust_env else None,
            ca_setting="RIFL_CA_BUNDLE",
            headers={"authorization": f"Bearer {profile.token}"},
            trust_env=trust_env,
            transport=transport,
        )

    @classmethod
    def from_profile(cls, path: Path | str | None = None, *, trust_env: bool = True) -> Self:
        """By default, the file that RIFL_PROFILE names."""
        if not (path := path or os.environ.get("RIFL_PROFILE")):
            raise InputError(
                "No profile is given. Ask the operator for one, then use --profile or RIFL_PROFILE."
            )
        return cls(api.Profile.from_file(path), trust_env=trust_env)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_study(self, study: Study | Mapping[str, Any], *, key: str | None = None) -> api.StudyStatus:
        """Repeating a `key` returns the same study. With no key, so does one's own unfinished twin."""
        study = study if isinstance(study, Study) else Study.parse(study, "The study")
        study.require_decided()
        return self._create("/v1/studies", study, key)

    def repeat(
        self, study_id: str, *, sites: Sequence[str] | None = None, key: str | None = None
    ) -> api.StudyStatus:
        """A later version with the same protocol, by default at every site that is enrolled today."""
        return self._create(
            f"{_study(study_id)}/repeat", api.Repetition.parse({"sites": sites}, "The repetition"), key
        )

    def compare(self, study_id: str) -> "Comparison":
        """The study's published versions, side by side."""
        from rifl.report.versions import compare

        results = [self.result(version) for version in self.status(study_id).comparable or [study_id]]
        if results[0].only_site:
            raise RefusedError(
                "A comparison needs hospitals' own answers. Ask the operator to grant them.", 403
            )
        return compare(results)

    def studies(self, *, state: api.StudyState | None = None) -> Iterator[api.StudyInfo]:
        """Newest first, fetched a page at a time."""
        before = None
        while True:
            page = self._get(api.StudyPage, "/v1/studies", state=state, before=before, limit=100)
            yield from page.studies
            if (before := page.next) is None:
                return

    def status(self, study_id: str, *, wait: float = 0) -> api.StudyStatus:
        return self._get(api.StudyStatus, _study(study_id), wait=min(wait, limits.LONG_POLL_SECONDS))

    def plan(self, study_id: str) -> Plan:
        return self._get(Plan, f"{_study(study_id)}/plan")

    def cancel(self, study_id: str, *, label: str | None = None) -> api.StudyStatus:
        """End the study, or one re-analysis. A running analysis stops."""
        path = f"{_study(study_id)}/cancel"
        return self._call(api.StudyStatus, "POST", path, params=_given(label=label), repeatable=True)

    def retry(self, study_id: str, *, label: str | None = None) -> api.StudyStatus:
        """Queue a failed or cancelled analysis again."""
        path = f"{_study(study_id)}/retry"
        return self._call(api.StudyStatus, "POST", path, params=_given(label=label), repeatable=True)

    def resume(self, study_id: str) -> api.StudyStatus:
        """After a restore, go on without the records of the sites that have not returned them."""
        return self._call(api.StudyStatus, "POST", f"{_study(study_id)}/resume")

    def extend(self, study_id: str, deadline: str) -> api.StudyStatus:
        """`deadline` counts from now, as in `48h`."""
        extension = api.Extension.parse({"deadline": deadline}, "The extension")
        return self._call(api.StudyStatus, "POST", f"{_study(study_id)}/extend", extension, repeatable=True)

    def close_round(self, study_id: str) -> api.StudyStatus:
        """Go on without the sites that have not replied. The quorum must hold."""
        return self._call(api.StudyStatus, "POST", f"{_study(study_id)}/close")

    def reanalyse(
        self,
        study_id: str,
        label: str,
        *,
        majority: Majority | Mapping[str, Any] | None = None,
        agree_on: AgreeOn | None = None,
        alpha: float | None = None,
        simultaneous: bool | None = None,
    ) -> api.StudyStatus:
        """Queue a new result from the stored answers; `wait(study_id, label=label)` returns it."""
        fields = {"majority": majority, "agree_on": agree_on, "alpha": alpha, "simultaneous": simultaneous}
        reanalysis = Reanalysis.parse(fields | {"label": label}, "The re-analysis")
        return self._call(
            api.StudyStatus, "POST", f"{_study(study_id)}/reanalyses", reanalysis, repeatable=True
        )

    def wait(
        self,
        study_id: str,
        *,
        label: str | None = None,
        timeout: float | None = None,
        watch: Callable[[api.StudyStatus], object] = lambda _: None,
    ) -> Result:
        """The result once it exists. Raises if the study ends without one, stalls, or outlasts `timeout`.

        `watch` is given the status before each long poll.
        """
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        status = self.status(study_id)
        while not status.settled and (label or status.state != "published"):
            if (left := end - time.monotonic()) <= 0:
                waited_for = listing(status.waiting_for) or "its analysis"
                advice = status.recovery_notice or status.upgrade_notice or status.delays or "Wait again."
                raise RiflError(f"After {timeout:g} s the study still waits for {waited_for}. {advice}")
            watch(status)
            with suppress(UnreachableError):  # a wait of days must outlast a restart
                status = self.status(study_id, wait=left)
        if status.state == "stalled":
            cause = f"Round {status.round} cannot close: too few sites replied for a quorum."
            advice = "Late answers still count; extend the deadline, or cancel the study."
            raise RiflError(" ".join(filter(None, [cause, status.upgrade_notice, advice])))
        return self.result(study_id, label=label)

    def result(self, study_id: str, *, label: str | None = None) -> Result:
        """The published result or a re-analysis, signed by the pinned coordinator."""
        signed = self._get(api.SignedResult, f"{_study(study_id)}/signed-result", label=label)
        newest = keys.follow(signed.keys, self.profile.coordinator_key)[-1]
        if signed.result.holds(SiteCopy):  # for a reader, without hospitals' own answers
            copy = keys.verify(signed.result, SiteCopy, newest)
            result = Result.of(copy.findings, copy.result)
        else:
            result = Result.of(keys.verify(signed.result, Findings, newest), signed.result.digest)
        if result.run is None or (result.run.id, result.run.label) != (study_id, label and label.strip()):
            raise TrustError("The coordinator sent another study's result. Tell the operator.")
        return result

    def bundle(self, study_id: str, *, label: str | None = None) -> Bundle:
        """What `rifl.verification.verify` checks and recomputes."""
        return self._get(Bundle, f"{_study(study_id)}/bundle", label=label)

    def sites(self) -> list[api.SiteInfo]:
        return self._get(list[api.SiteInfo], "/v1/sites")

    def invite(self, site: str, *, valid_for: str = "7d", rekey: bool = False) -> api.NewInvitation:
        request = api.InvitationRequest.parse(
            {"site": site, "valid_for": valid_for, "rekey": rekey}, "The invitation"
        )
        return self._call(api.NewInvitation, "POST", "/v1/invitations", request, repeatable=True)

    def invitations(self) -> list[api.InvitationInfo]:
        return self._get(list[api.InvitationInfo], "/v1/invitations")

    def withdraw_invitation(self, invitation_id: str) -> None:
        self._send("DELETE", f"/v1/invitations/{_checked(invitation_id)}")

    def revoke_site(self, site: str) -> None:
        self._send(
            "POST", "/v1/sites/revoke", api.SiteName.parse({"site": site}, "The name"), repeatable=True
        )

    def create_token(
        self,
        name: str,
        role: api.UserRole = "analyst",
        *,
        valid_for: str = "90d",
        studies: Sequence[str] | None = None,
        answers: bool = False,
    ) -> api.NewToken:
        """`studies` limits it to those ids. `answers` lets a reader see hospitals' own answers."""
        terms = {"valid_for": valid_for, "studies": studies, "answers": answers}
        request = api.TokenRequest.parse({"name": name, "role": role} | terms, "The token")
        return self._call(api.NewToken, "POST", "/v1/tokens", request)

    def tokens(self) -> list[api.TokenInfo]:
        return self._get(list[api.TokenInfo], "/v1/tokens")

    def revoke_token(self, token_id: str) -> None:
        self._send("DELETE", f"/v1/tokens/{_checked(token_id)}", repeatable=True)

    def audit(self, *, after: int = 0, **filters: object) -> Iterator[api.AuditEntry]:
        """Oldest first. `rifl.wire.api` has `AuditFilter`'s fields, and `verify_audit` for the chain."""
        wanted = api.AuditFilter.parse(filters, "The filter").model_dump(mode="json")
        while entries := self._get(list[api.AuditEntry], "/v1/audit", after=after, **wanted):
            yield from entries
            after = entries[-1].number

    def _create(self, path: str, body: Message, key: str | None) -> api.StudyStatus:
        if key is not None and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise InputError("The key must be printable ASCII, with no space at either end.")
        headers = {"idempotency-key": key} if key else {}
        return self._call(api.StudyStatus, "POST", path, body, headers=headers, repeatable=bool(key))

    def _get(self, kind: type[T], path: str, **query: object) -> T:
        return self._call(kind, "GET", path, params=_given(**query), repeatable=True)

    def _call(self, kind: type[T], method: str, path: str, body: Message | None = None, **options: Any) -> T:
        content = self._send(method, path, body, **options)
        try:
            return TypeAdapter(kind).validate_json(content)
        except ValidationError as error:
            raise InputError(f"The reply cannot be read ({describe(error)}). Upgrade rifl.") from None

    def _send(
        self, method: str, path: str, body: Message | None = None, *, repeatable: bool = False, **options: Any
    ) -> bytes:
        for pause in RETRY_PAUSES if repeatable else ():
            try:
                return self._send(method, path, body, **options)
            except UnreachableError:
                time.sleep(pause)
        content = body.model_dump_json(by_alias=True, exclude_defaults=True).encode() if body else b""
        return self._http.request(method, path, content, **options)


def _given(**query: object) -> dict[str, object]:
    return {name: value for name, value in query.items() if value is not None}


def _study(study_id: str) -> str:
    return f"/v1/studies/{_checked(study_id)}"


def _checked(id: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", id):
        raise InputError(f"{id!r} is not an id. An id has 16 hexadecimal digits; the lists show them.")
    return id
