def test_the_reference_passes_and_every_wrong_control_fails_on_every_case(agentlab):
    checked = agentlab("case", "check", "--json")

    assert checked.code == 0
    assert {case["id"] for case in checked.json["cases"] if case["ok"]} >= {
        "missing-config",
        "healthy-startup",
        "recovered-startup",
        "no-logs",
        "plain-rollback",
        "daily-recovery",
    }
    assert agentlab("runs", "--json").json["runs"] == []
