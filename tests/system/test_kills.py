"""The agent is killed at each point where it writes or sends, and restarted on changed data."""

import itertools
import multiprocessing
import os
import signal
from contextlib import contextmanager

from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Store
from rifl_agent.sync import serving
from rifl_agent.sync.connection import Connection
from tests.harness import STANDING_RULE, patients


def run_until(folder, fatal_point):
    points = itertools.count()

    def point():
        if next(points) == fatal_point:
            os.kill(os.getpid(), signal.SIGKILL)

    transaction, upload = Store.transaction, Connection.upload

    @contextmanager
    def mortal_transaction(store):
        with transaction(store):
            yield
            point()  # written, not committed
        point()

    def mortal_upload(*arguments):
        reply = upload(*arguments)
        point()  # accepted, and the site does not know it
        return reply

    Store.transaction, Connection.upload = mortal_transaction, mortal_upload
    with Site(folder) as site:
        serving.run_once(site)


def test_each_round_is_answered_once_with_the_same_bytes(hospitals, proxy):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "rifl.analyses.regression", "rifl.models.fit"])
    hospitals.add(proxy.settings), hospitals.add(proxy.settings)
    for fatal_point in itertools.count():
        site = hospitals.add(STANDING_RULE + proxy.settings)
        created = hospitals.create()
        proxy.sent.clear()
        agent = context.Process(target=run_until, args=(site.folder, fatal_point))
        agent.start()
        agent.join()
        patients(1000 + fatal_point, n=500).write_csv(site.folder / "patients.csv")
        serving.run_once(site)

        (answer,) = site.ledger.find("answer")
        assert {sent.body for sent in proxy.uploads("/answers")} == {answer.body}
        assert hospitals.progress(created, site).rounds == ("answered",)
        assert len(site.ledger.find("receipt")) == 1
        assert site.ledger.verify()[0] == 4  # enrolment, task, answer, receipt
        if agent.exitcode == 0:
            break
        assert agent.exitcode == -signal.SIGKILL
    assert fatal_point >= 7
