"""A site trusts only what a pinned coordinator signed, and only vectors that its peers signed."""

import json
from datetime import UTC, datetime

import pytest

from rifl.conclusion import conclude, site_copy
from rifl.disclosure.summaries import Slopes
from rifl.errors import TrustError
from rifl.wire import keys
from rifl.wire.messages import Delivery, Inbox, Plan, Receipt, Task
from rifl.wire.outbound import Answer, Note
from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Identity
from rifl_agent.sync import history, serving
from tests.harness import MODEL, command, patients, study

COORDINATOR, PEER, STRANGER = keys.Key(), keys.Key(), keys.Key()
NOW = datetime(2030, 1, 1, tzinfo=UTC)
SETTINGS = """
datasets.default.path = "patients.csv"
datasets.default.settle_seconds = 0
policy.analyses = ["regression", "highdim"]
policy.approve = [{analyses = ["regression", "highdim"]}]
"""


class Played:
    """One site, with the test as its coordinator."""

    def __init__(self, site, **fields):
        self.site = site
        roster = {"here": site.identity.key, "peer": PEER.public}
        self.plan = Plan(
            id="0" * 16, name="Played", study=study(**fields), roster=roster, seed=1, created_at=NOW
        )
        self.sealed = keys.sign(self.plan, COORDINATOR)

    def deliver(self, **fields):
        serving.act_on(self.site, Inbox(keys=[keys.next_link(COORDINATOR)], **fields))

    def ask(self, round, notes=(), signer=COORDINATOR):
        self.deliver(
            tasks=[keys.sign(Task(plan=self.sealed, round=round, deadline=NOW, notes=notes), signer)]
        )
        return self.site.ledger.find("answer", self.sealed.digest, round)[0].envelope

    def note(self, signer=PEER, slopes=(0.1, 0.0), **changes):
        fields = {"study": self.sealed.digest, "round": 1, "site": "peer"} | changes
        return keys.sign(Note(content=Slopes(slopes=slopes), **fields), signer)

    def publish(self, answers, signer=COORDINATOR):
        findings = conclude(self.plan, self.sealed.digest, answers)
        copy = site_copy(findings, keys.sign(findings, signer).digest, "here")
        self.deliver(deliveries=[Delivery(site_copy=keys.sign(copy, signer))])


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.toml").write_text(SETTINGS)
    patients(1).write_csv(tmp_path / "patients.csv")
    with Site(tmp_path) as made:
        known = {"url": "https://127.0.0.1:1", "authority": None, "coordinator_keys": [COORDINATOR.public]}
        made.store.set_identity(Identity(site="here", key=made.new_key().public, **known))
        yield made


@pytest.fixture
def highdim(site):
    played = Played(site, analysis="highdim", agree_on="model", model=MODEL)
    played.own = played.ask(1).unverified(Answer).note
    return played


def test_a_study_of_several_rounds_counts_again_with_another_roster(site, highdim):
    again = Played(site, analysis="highdim", agree_on="model", model=MODEL)
    roster = {**again.plan.roster, "third": STRANGER.public}
    again.sealed = keys.sign(again.plan.model_copy(update={"id": "1" * 16, "roster": roster}), COORDINATOR)
    again.ask(1)
    assert len(site.store.releases()) == 2


def test_a_task_from_a_stranger_is_not_stored(site):
    with pytest.raises(TrustError):
        Played(site).ask(1, signer=STRANGER)
    assert not list(site.ledger)


@pytest.mark.parametrize(
    "forgery",
    [{"signer": COORDINATOR}, {"site": "stranger", "signer": STRANGER}, {"study": "f" * 64}, {"round": 2}],
)
def test_a_vector_that_no_peer_signed_for_this_round_gets_no_answer(highdim, forgery):
    with pytest.raises(TrustError):
        highdim.ask(2, [highdim.own, highdim.note(**forgery)])
    assert len(highdim.site.ledger.find("answer")) == 1


def test_a_round_is_answered_for_one_vector_a_peer_and_only_once(highdim):
    with pytest.raises(TrustError):
        highdim.ask(2, [highdim.own, highdim.note(), highdim.note(slopes=(0.0, 1.0))])
    first = highdim.ask(2, [highdim.own, highdim.note()])
    assert list(first.unverified(Answer).replies[0].summary.halves) == ["peer"]
    assert highdim.ask(2, [highdim.own, highdim.note(slopes=(0.0, 1.0))]) == first


def test_the_order_of_rows_may_change_between_rounds(highdim):
    patients(1).reverse().write_csv(highdim.site.folder / "patients.csv")
    assert highdim.ask(2, [highdim.own, highdim.note()]).unverified(Answer).refusal is None


def test_a_later_round_is_declined_if_the_data_changed(highdim):
    patients(2).write_csv(highdim.site.folder / "patients.csv")
    assert highdim.ask(2, [highdim.own, highdim.note()]).unverified(Answer).refusal == "data_changed"


@pytest.mark.parametrize("analysis", ["regression", "highdim"])
def test_a_round_out_of_turn_is_declined(site, analysis):
    assert Played(site, analysis=analysis).ask(2).unverified(Answer).refusal == "invalid_request"


def test_a_result_that_leaves_out_a_receipted_answer_is_kept_as_proof_and_not_accepted(site):
    played = Played(site)
    answer = played.ask(1)
    receipt = Receipt(study=played.sealed.digest, round=1, site="here", answer=answer.digest)
    played.deliver(receipts=[keys.sign(receipt, COORDINATOR)])
    with pytest.raises(TrustError, match="leaves out"):
        played.publish([])
    played.publish([])  # offered again, it no longer gets in the way
    assert [entry.kind for entry in site.ledger][-3:] == ["receipt", "disputed-result", "records"]
    played.publish([answer])
    assert [entry.kind for entry in site.ledger][-2:] == ["site-copy", "acknowledgement"]


@pytest.mark.parametrize(
    ("novelty", "needs"),
    [
        (lambda plan: plan.update(requires=["splines"]), "It needs a newer agent, for splines."),
        (lambda plan: plan["study"]["model"].update(novelty="unheard of"), "It needs a newer agent."),
    ],
)
def test_a_study_that_is_half_understood_waits_for_an_upgrade_and_stops_no_other(site, novelty, needs):
    plain = Played(site)
    fields = json.loads(plain.plan.to_bytes()) | {"id": "1" * 16}
    novelty(fields)
    newer = keys.seal(Plan.payload_type(), json.dumps(fields).encode(), COORDINATOR)
    tasks = [keys.sign(Task(plan=plan, round=1, deadline=NOW), COORDINATOR) for plan in (newer, plain.sealed)]
    plain.deliver(tasks=tasks)
    assert [(found.state, found.detail) for found in history.studies(site)] == [
        ("upgrade needed", needs),
        ("sending", ""),
    ]
    assert [entry.study for entry in site.ledger.find("answer")] == [plain.sealed.digest]
    assert (
        "Upgrade rifl-agent"
        in command("rifl-agent", "approve", "1" * 16, "--dir", site.folder, ok=False).stderr
    )
    assert (
        "once the agent is upgraded"
        in command("rifl-agent", "decline", "1" * 16, "--dir", site.folder).stdout
    )
