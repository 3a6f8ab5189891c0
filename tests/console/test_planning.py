from rifl.study.template import TEMPLATE


def test_the_page_compares_assumptions_and_keeps_what_was_typed(visit):
    reader = visit("reader")
    page = reader.open(
        "/plan", sizes="2000, 900, 400, 80, 60", event_rate="0.2", measure="hazard ratio"
    ).words
    assert "5 sites with 3,440 patients" in page and "majority = { patients = 0.5 }" in page
    wrong = reader.open("/plan", sizes="2000, <b>", event_rate="0.25").reply
    assert wrong.status_code == 422
    assert "2000, &lt;b&gt;" in wrong.text and 'value="0.25"' in wrong.text and "<b>" not in wrong.text
    assert reader.open("/plan", sizes="9, 9, 9", event_rate="20").invalid == ["event_rate"]


def test_an_undecided_study_is_not_created(visit):
    assert "choose it before" in visit("analyst").submit("/studies/new", text=TEMPLATE).text
