from agentlab.core.settings import Settings
from agentlab.web.addresses import advertised, running_server

URL = "http://127.0.0.1:8601"


def test_a_server_is_found_only_while_it_holds_its_note(tmp_path):
    settings = Settings(home=tmp_path)
    assert running_server(settings) is None

    with advertised(settings, URL):
        (tmp_path / "servers" / "0.url").write_text("left by a server that was killed")
        assert running_server(settings) == URL

    assert running_server(settings) is None
