"""Checking a result offline: who signed each part, and whether the answers give these numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rifl import rounds
from rifl.conclusion import conclude
from rifl.errors import InputError, TrustError
from rifl.method import METHOD_VERSION
from rifl.report.result import Result
from rifl.results import version_1
from rifl.results.findings import Findings
from rifl.study.assumptions import Reanalysis
from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Bundle, Plan, Receipt
from rifl.wire.outbound import Answer

TOLERANCE = 1e-7  # relative: far above rounding between machines, far below a printed digit
NEAR_ZERO = 1e-10  # for numbers that have no unit, such as scores and p-values
ON_ONE_SCALE = ("lower", "upper", "estimate", "se")
ROUNDED = {"target_z": 0.011, "model_z": 0.011}  # stored to two decimals, for display


class Verified(NamedTuple):
    result: Result
    not_recomputed: tuple[str, ...]
    """Fields of its targets that an earlier method worked out otherwise. Only their signature is checked."""


def verify(bundle: Bundle, *, key: str, receipts: Iterable[Envelope] = ()) -> Result:
    """The result, if the coordinator with this `key` signed it and recomputing gives it again.

    Only a site's receipt can show that an accepted answer was left out.
    """
    return check(bundle, key=key, receipts=receipts).result


def check(bundle: Bundle, *, key: str, receipts: Iterable[Envelope] = ()) -> Verified:
    """As `verify`, and it names what could not be recomputed."""
    chain = keys.follow(bundle.keys)
    if (
        key not in chain
    ):  # an earlier key is not trusted in its place: it may have been replaced after a theft
        raise TrustError(
            "The bundle does not know the pinned key. If the coordinator's key was rotated after the bundle "
            "was saved, download it again, or give the key of that time. If not, do not rely on it."
        )
    plan, result = keys.verify(bundle.plan, Plan, chain[-1]), keys.verify(bundle.result, Findings, chain[-1])
    if result.method_version not in (1, METHOD_VERSION):
        raise InputError(
            f"The result used method version {result.method_version}, and this release has {METHOD_VERSION}. "
            "Verify it with a release of that version."
        )
    if plan.study.seed not in (None, plan.seed):
        raise TrustError("The plan's seed is not the one that the study chose. Do not rely on the result.")
    _check_answers(plan, bundle.plan.digest, bundle.answers)
    for receipt in receipts:
        _check_receipt(keys.verify(receipt, Receipt, *chain), bundle)
    recomputed = conclude(plan, bundle.plan.digest, bundle.answers, _reanalysis(result))
    skipped: tuple[str, ...] = ()
    if result.method_version == 1:
        recomputed, skipped = _as_version_1(recomputed, result)
    stated, found = (one.model_dump(exclude_computed_fields=True) for one in (result, recomputed))
    if difference := next(_differences(stated, found, "result"), None):
        raise TrustError(f"The answers do not give this result: {difference}. Do not rely on it.")
    return Verified(Result.of(result, bundle.result.digest), skipped)


def _as_version_1(recomputed: Findings, stated: Findings) -> tuple[Findings, tuple[str, ...]]:
    """A result of version 1 has one analysis. If the two differ in shape, comparing them says so."""
    (ours, *others), theirs = recomputed.analyses, stated.analyses[0]
    targets, skipped = list(ours.targets), set[str]()
    for place, (target, given) in enumerate(zip(ours.targets, theirs.targets, strict=False)):
        # Maximin's targets are not those of a majority, and have not changed.
        fields = () if ours.analysis == "maximin" else version_1.worked_out_otherwise(target, ours.agree_on)
        targets[place] = version_1.as_version_1(target, given, fields)
        skipped.update(fields)
    analyses = (ours.model_copy(update={"targets": tuple(targets)}), *others)
    undated = recomputed.run and recomputed.run.model_copy(update={"created_at": None})
    as_written = recomputed.model_copy(update={"method_version": 1, "analyses": analyses, "run": undated})
    return as_written, tuple(sorted(skipped))


def _check_answers(plan: Plan, study_hash: str, envelopes: Sequence[Envelope]) -> None:
    """Replay the rounds as the coordinator must have run them."""
    claimed = [(envelope.unverified(Answer), envelope) for envelope in envelopes]
    transcript: list[dict[str, Answer]] = []
    while rounds.asked(plan.study, plan.roster, transcript):
        answers: dict[str, Answer] = {}
        for answer, envelope in claimed:
            if answer.round == len(transcript) + 1:
                try:
                    answers[answer.site] = rounds.open_answer(
                        envelope, answer.site, plan, study_hash, transcript
                    )
                except (TrustError, InputError) as error:
                    raise TrustError(f"The answer of {answer.site} does not hold. {error}") from None
        if not rounds.quorum_holds(plan.study, plan.roster, transcript, answers):
            raise TrustError(f"Round {len(transcript) + 1} lacks its quorum. Do not rely on the result.")
        transcript.append(answers)
    if sum(map(len, transcript)) != len(envelopes):
        raise TrustError("An answer appears twice, or for a round that never ran. Do not rely on the result.")


def _check_receipt(receipt: Receipt, bundle: Bundle) -> None:
    if receipt.study != bundle.plan.digest:
        raise InputError(f"The receipt of {receipt.site} is for another study. Ask for this study's.")
    if all(answer.digest != receipt.answer for answer in bundle.answers):
        raise TrustError(
            f"{receipt.site} holds a receipt for round {receipt.round}, but its answer was left out. "
            "Do not rely on the result."
        )


def _reanalysis(result: Findings) -> Reanalysis | None:
    run = result.run
    return Reanalysis(label=run.label, **run.changes.stated) if run and run.label and run.changes else None


def _differences(stated: Any, found: Any, path: str, slack: float = NEAR_ZERO) -> Iterator[str]:
    if isinstance(stated, dict) and isinstance(found, dict) and stated.keys() == found.keys():
        # An interval may end near zero, so its ends are judged on the scale of the whole interval.
        scale = max(
            (abs(found[name]) for name in ON_ONE_SCALE if isinstance(found.get(name), float)), default=0
        )
        for name in stated:
            own_slack = TOLERANCE * scale if name in ON_ONE_SCALE else ROUNDED.get(name, NEAR_ZERO)
            yield from _differences(stated[name], found[name], f"{path}.{name}", own_slack)
    elif isinstance(stated, tuple) and isinstance(found, tuple) and len(stated) == len(found):
        for index, pair in enumerate(zip(stated, found, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]", slack)
    elif isinstance(stated, float) and isinstance(found, float):
        if not math.isclose(stated, found, rel_tol=TOLERANCE, abs_tol=slack):
            yield f"{path} is {stated}, and should be {found}"
    elif stated != found:
        yield f"{path} is {stated!s:.80}, and should be {found!s:.80}"
