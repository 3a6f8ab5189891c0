"""Offline verification, against a coordinator that signs whatever it likes."""

import json

import numpy as np
import pytest

from rifl.analyses.kind import SiteRound
from rifl.analyses.table import kind_of
from rifl.conclusion import conclude
from rifl.errors import InputError, TrustError
from rifl.pipeline.prepared import Prepared
from rifl.results.findings import Findings
from rifl.simulation.extended import HighdimDesign, MaximinDesign, TreatmentDesign
from rifl.verification import verify
from rifl.wire import keys
from rifl.wire.messages import Plan, Task
from rifl.wire.outbound import Answer, Note, Reply
from rifl_server.service import identity
from tests.server.support import Site, Threaded

DESIGNS = {
    "highdim": HighdimDesign(patients=200, sites=4, agreeing=3, terms=30),
    "tate": TreatmentDesign(sites=4, agreeing=3, target_patients=500),
    "maximin": MaximinDesign(terms=60, sites=4, spread=0.25),
}


class Published:
    """An honest bundle, and the means to forge it."""

    def __init__(self, hub, study, sites, receipts):
        self.study, self.sites, self.receipts = study, sites, receipts
        self.bundle = hub.client.bundle(study.id)
        with hub.db.read() as tx:
            self.key = identity.signer(tx).key

    def verify(self, receipts=(), **changes):
        return verify(self.bundle.model_copy(update=changes), key=self.key.public, receipts=receipts)

    def edited(self, edit):
        result = json.loads(self.bundle.result.payload)
        edit(result)
        return keys.seal(Findings.payload_type(), json.dumps(result).encode(), self.key)

    def concluded_from(self, answers):
        plan = self.bundle.plan
        return keys.sign(conclude(plan.unverified(Plan), plan.digest, answers), self.key)


@pytest.fixture(scope="module")
def published(on_sqlite):
    sites = on_sqlite.sites(5)
    study = on_sqlite.open_study(sites)
    receipts = [site.receipt_for(site.answer(study, seed)) for seed, site in enumerate(sites)]
    on_sqlite.analyse()
    return Published(on_sqlite, study, sites, receipts)


def first(result):
    return result["analyses"][0]


def scale(holder, name, factor):
    holder[name] *= factor


def test_an_honest_bundle_holds_in_any_order(published):
    assert (
        published.verify(published.receipts, answers=published.bundle.answers[::-1]).run.id
        == published.study.id
    )


def test_rounding_between_machines_is_tolerated(published):
    rng = np.random.default_rng(0)
    result = json.loads(
        published.bundle.result.payload, parse_float=lambda text: float(text) * (1 + 1e-11 * rng.normal())
    )
    assert published.verify(result=published.edited(lambda r: r.update(analyses=result["analyses"])))


@pytest.mark.parametrize(
    ("edit", "place"),
    [
        (
            lambda r: scale(first(r)["targets"][1]["interval"], "lower", 1.00001),
            r"targets\[1\].interval.lower",
        ),
        (lambda r: scale(first(r)["targets"][0]["resampled"]["scores"], 2, 0.999), "scores"),
        (lambda r: scale(first(r)["sites"][0], "n", 2), r"sites\[0\].n"),
        (lambda r: first(r)["targets"][0].update(interval=None), "interval"),
        (lambda r: first(r)["targets"].pop(), "targets"),
        (lambda r: first(r).update(alpha=0.01), "alpha"),
        (lambda r: r.update(seed=1), "seed"),
    ],
)
def test_a_changed_result_is_caught_even_when_signed(published, edit, place):
    with pytest.raises(TrustError, match=place):
        published.verify(result=published.edited(edit))


def test_another_coordinators_signature_is_refused(published):
    forged = keys.seal(Findings.payload_type(), published.bundle.result.payload, other := keys.Key())
    for changes in ({"result": forged}, {"result": forged, "keys": (keys.next_link(other),)}):
        with pytest.raises(TrustError):
            published.verify(**changes)


def test_a_swapped_or_repeated_summary_is_caught(published, on_sqlite):
    one, *rest = published.bundle.answers
    (site,) = (site for site in published.sites if site.name == one.unverified(Answer).site)
    invented = Site(on_sqlite, site.name).answer(published.study, effect=2)
    for_another_study = site.answer(published.study.model_copy(update={"hash": "0" * 64}))
    for answers in ([invented, *rest], [for_another_study, *rest], [one, one, *rest]):
        with pytest.raises(TrustError):
            published.verify(answers=answers, result=published.concluded_from(answers))
    with pytest.raises(TrustError, match="do not give"):
        published.verify(answers=[site.answer(published.study, seed=99), *rest])


def test_a_site_left_out_is_caught_by_its_receipt(published):
    answers = published.bundle.answers[1:]
    without = {"answers": answers, "result": published.concluded_from(answers)}
    assert published.verify(**without).sites[0].status == "absent"
    with pytest.raises(TrustError, match="left out"):
        published.verify(published.receipts, **without)
    with pytest.raises(TrustError, match="quorum"):
        published.verify(answers=answers[:2], result=published.concluded_from(answers[:2]))


def test_another_method_version_is_named(published):
    with pytest.raises(InputError, match="method version 99"):
        published.verify(result=published.edited(lambda r: r.update(method_version=99)))


def take_turn(site, sample, memories):
    """What an agent does with its task, if it has one."""
    for task in (envelope.unverified(Task) for envelope in site.inbox().tasks):
        plan, header = (
            task.plan.unverified(Plan),
            {"study": task.plan.digest, "round": task.round, "site": site.name},
        )
        notes = {note.site: note.content for note in (signed.unverified(Note) for signed in task.notes)}
        (analysis,), memory = plan.study.analyses, memories.get(site, {})
        request = SiteRound(analysis, site.name, task.round, plan.seed, notes=notes, memory=memory)
        release = kind_of(analysis.kind).answer(request, Prepared.of(sample))
        memories[site] = release.memory
        note = release.shared and keys.sign(Note(content=release.shared, **header), site.key)
        yield site.receipt_for(
            keys.sign(Answer(replies=[Reply(summary=release.summary)], note=note, **header), site.key)
        )


@pytest.mark.parametrize("kind", DESIGNS)
def test_every_kind_of_analysis_runs_its_rounds_and_verifies(tmp_path, database, kind):
    design, memories, receipts = DESIGNS[kind], {}, []
    with Threaded(tmp_path, database=database) as hub:
        samples = {
            Site(hub, name).enrol(): sample for name, sample in design.draw(np.random.default_rng(1)).items()
        }
        study = hub.client.create_study(design.study)
        while hub.client.status(study.id).state == "open":
            for site, sample in samples.items():
                receipts += take_turn(site, sample, memories)
        hub.analyse()
        assert hub.client.status(study.id).round == study.rounds > 1
        published = Published(hub, study, list(samples), receipts)
    assert published.verify(receipts).analysis == kind
    with pytest.raises(TrustError, match="do not give"):
        published.verify(result=published.edited(lambda r: scale(first(r)["targets"][0], "estimate", 1.0001)))
