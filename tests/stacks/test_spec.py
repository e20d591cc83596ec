"""Reading stack files, and what they say a good response is."""

import codecs

import pytest

from agentlab.core.captures import HttpResponse, Ready, Watch
from agentlab.core.errors import BadInput
from agentlab.core.settings import bundled
from agentlab.stacks.choice import choose_runtime
from agentlab.stacks.spec import Expect, fill, load_stack
from tests.support.bakery import bakery
from tests.support.stacks import toy_stack

DAILY = bundled("scenarios") / "daily" / "stack.toml"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (('entry = "web"', 'entry = "www"'), "no service `www`"),
        (('service = "store"', 'service = "db"'), "no service `db`"),
        (('needs = ["store"]', 'needs = ["web"]'), "not listed above"),
        (("${secret.token}", "${secret.tokn}"), "secret.tokn} is not one of the placeholders"),
        (("watch = true", ""), "exactly one"),
        (("evidence = true", "evidnce = true"), "not a known key"),
        (("evidence = true", 'files = { "../up" = "" }'), "files"),
        (('path = "/"', 'path = "@elsewhere/"'), "path"),
        (("watch = true", "watch = true\nexpect.fields.x = nan"), "expect"),
        (("[[probes]]", "[[probes]"), "not valid TOML"),
        (("[[probes]]", "[probes]"), "`probes` must be a list"),
        (('path = "/"', 'path = "http://localhost/"'), "leave the host out"),
        (('entry = "web"', 'entry = "Web"'), "a-z, 0-9 and hyphens or underscores"),
        (('entry = "web"', 'entry = "web\\n"'), "a-z, 0-9 and hyphens or underscores"),
        (("evidence = true", 'setup = ["npm ci"]'), "a command is a list of words"),
        (("evidence = true", 'setup = [["python", 3.10]]'), "put it in quotes"),
        (("${secret.token}", "${HOME}"), r"Write \$\${HOME} to leave it to a shell"),
    ],
)
def test_a_broken_stack_file_is_refused_with_its_cause(tmp_path, edit, cause):
    with pytest.raises(BadInput, match=cause):
        load_stack(toy_stack(tmp_path, edit=edit))


def test_a_file_saved_with_a_bom_and_crlf_reads_the_same(tmp_path):
    saved = tmp_path / "stack.toml"
    saved.write_bytes(codecs.BOM_UTF8 + DAILY.read_bytes().replace(b"\n", b"\r\n"))

    assert load_stack(saved).spec == load_stack(DAILY).spec


def test_an_empty_feed_is_ready_to_agents_but_not_a_healthy_round():
    spec = load_stack(DAILY).spec
    [feed] = [probe for probe in spec.probes if probe.watch]
    articles = [{"id": name, "title": "x"} for name in ("tide-clock", "night-bus", "seed-library")]

    def healthy(listed):
        body = {"status": "ready", "articles": listed}
        return feed.expect.accepts(HttpResponse(status=200, body=body))

    ready = Ready(status=200, fields={"status": "ready"}, lists=("articles",))
    assert spec.watch == Watch(path="/feed", authenticated=True, ready=ready)
    assert healthy(articles)
    assert not any(map(healthy, [[], articles[:2], articles[::-1], [1, 2, 3], None]))


@pytest.mark.parametrize(
    ("response", "objection"),
    [
        ({"status": 302}, "Its status is not 2xx."),
        (
            {"body_truncated": True, "body_bytes": 9},
            "Its body is over 9 bytes, so probe a smaller one.",
        ),
        ({"body": "<html>"}, "It has no JSON field `ok` that is true."),
        ({"body": {"ok": True}}, "It has no JSON field `rows` that is a list."),
        ({"body": {"ok": True, "rows": []}}, "The length of `rows` is 0, not 1."),
        ({"body": {"ok": True, "rows": [{"id": 2}]}}, 'Entry 1 of `rows` does not have {"id": 1}.'),
        ({"body": {"ok": True, "rows": [{"id": 1, "more": 2}]}}, None),
    ],
)
def test_a_response_that_is_not_good_is_told_why(response, objection):
    expect = Expect(fields={"ok": True}, items={"rows": [{"id": 1}]})

    assert expect.objection(HttpResponse(**{"status": 200, "body": "", **response})) == objection


def test_a_compose_file_given_as_the_stack_file_is_told_apart(tmp_path):
    with pytest.raises(BadInput, match="is YAML, and a stack file is TOML"):
        load_stack(bakery(tmp_path).with_name("compose.yaml"))


def test_a_whole_number_needs_no_quotes(tmp_path):
    file = bakery(tmp_path, ("stack.toml", 'PORT = "${port.stock}"', "PORT = 8000"))

    assert load_stack(file).spec.services["stock"].env["PORT"] == "8000"


def test_sources_in_folders_are_hashed_under_their_own_paths(tmp_path):
    file = bakery(tmp_path, ("stack.toml", '["*.py"]', '["./shop.py", "src/**/*.py"]'))
    (file.parent / "src" / "web").mkdir(parents=True)
    (file.parent / "src" / "web" / "shop.py").touch()

    hashes = load_stack(file).source_hashes()

    assert list(hashes) == ["compose.yaml", "shop.py", "src/web/shop.py", "stack.toml"]


def test_only_braced_names_are_placeholders():
    assert fill("${port.db} $HOME $1 $${kept}", {"port.db": "5"}) == "5 $HOME $1 ${kept}"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{ shop = 8000 }", "{ stock = 8000 }", "must give the port of `shop`"),
        ("{ shop = 8000 }", "{ shop = 8000, oven = 1 }", "no service `oven`"),
        ('command = ["${python}", "${here}/stock.py"]', "", "`stock` has no `command`"),
        ("env = { STOCK_KEY", 'env = { A = "${port.stock}", STOCK_KEY', "port.stock} is not one"),
        ("ports = {", 'jobs = ["stock"]\nports = {', "leave it out of `services`"),
        ("status = 200", "status = 503", "cannot expect a 5xx"),
        ('["*.py"]', '["/etc/*"]', "from the stack file's folder"),
        ('["*.py"]', '["."]', "names the folder"),
        ('"compose.yaml"', '"compose.yml"', "compose.yml, which is not a file"),
    ],
)
def test_a_stack_that_cannot_work_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(BadInput, match=cause):
        choose_runtime(load_stack(bakery(tmp_path, ("stack.toml", old, new))), "docker")
