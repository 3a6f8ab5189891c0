import numpy as np

from tests.disclosure.analyst import SURVIVAL, flag, hospital, model
from tests.paper.offline import drafts, study_of

TABLE, DRUG = hospital(0, 400), flag("drug")


def ask(*covariates, arm=DRUG, exact=False, **options):
    asked = model(*covariates, family="cox", outcome=SURVIVAL)
    (draft,) = drafts(
        study_of(model=asked, arm=arm, analysis={"kind": "risk", **options}), TABLE, exact=exact
    )
    return [np.array(curve.risks) for curve in draft.reply.summary.arms]


def test_one_grid_gets_one_answer_however_it_is_put():
    first = ask(times=[14, 30])
    assert np.array_equal(ask(times=[14], horizon=30), first)
    assert np.array_equal(ask("age", arm=DRUG | {"name": "Drug"}, times=[14, 30]), first)


def test_another_grid_or_order_of_arms_shares_no_noise():
    grid = [10, 20, 30, 40]
    exact, first = ask(times=grid, exact=True), ask(times=grid)
    swapped = ask(times=grid, arm=DRUG | {"levels": ["1", "0"]})
    later = ask(times=[10, 20, 30, 40.5])  # no patient lies between
    for other in first[1] - exact[1], swapped[0] - exact[1], swapped[1] - exact[0], later[0] - exact[0]:
        assert np.ptp((first[0] - exact[0]) / other) > 0.5
