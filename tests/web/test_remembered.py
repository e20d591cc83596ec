from agentlab.experiments import report as reports
from tests.support.trying import carry_out, draft
from tests.support.workbench import rewrite_an_event, workbench


def test_a_finished_experiment_is_analysed_once_until_one_of_its_rows_changes(
    lab, sql, monkeypatch
):
    report = carry_out(lab, draft("hasty", "reference"))
    analyse, analysed = reports.analyse, []
    monkeypatch.setattr(reports, "analyse", lambda *given: analysed.append(1) or analyse(*given))

    with workbench(lab) as client:

        def integrity():
            return client.get(f"/api/experiments/{report.id}").json()["integrity"]["status"]

        assert integrity() == "verified"
        once = len(analysed)
        assert client.get(f"/experiments/{report.id}").status_code == 200
        assert (integrity(), len(analysed)) == ("verified", once)

        rewrite_an_event(sql, report.cases[0].agents[0].attempts[0].run_id)

        assert integrity() == "mismatch"
