"""Cases made from the rows of a file of tasks."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import agentlab
from agentlab.cases.catalogue import cases_named, load_case
from agentlab.cases.suites import load_suite
from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.process.hidden_paths import why_paths_cannot_be_hidden
from agentlab.web.launch import shown_cases

DESK = """from agentlab.extend import SimpleWorld, failed, passed, read
class Desk(SimpleWorld):
    conclusions: tuple[str, ...] = ()
    opens: str = "9"
    @read
    def hours(self) -> str:
        "When it opens."
        return self.opens
    def check(self, run, expect):
        return passed("Right.") if run.reply == run.row["says"] else failed("Wrong.")
"""
CASE = 'id = "support"\nversion = 1\ntitle = "T"\nworld = "desk.py:Desk"\ntools = ["hours"]\n'
ODD_ID = "b/ü & #2 +%.toml"


def write(content, keys='task = "{message}"', name="tasks.jsonl"):
    folder = Path("scenarios")
    folder.mkdir(exist_ok=True)
    (folder / "desk.py").write_text(DESK)
    (folder / "support.toml").write_text(f'{CASE}tasks = "{name}"\n{keys}\n')
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def echoed(*pairs):
    return jsonl(*({"id": name, "message": text, "says": text} for name, text in pairs))


def agent(name="echo", code="print(sys.argv[1])", keys=""):
    Path("agents").mkdir(exist_ok=True)
    command = json.dumps(["{python}", "-c", f"import sys; {code}", "{task}"])
    Path(f"agents/{name}.toml").write_text(f'name = "{name}"\ncommand = {command}\n{keys}')


def test_each_row_is_a_case_named_by_its_id_or_number_in_the_files_order():
    write(
        jsonl({"id": "Z 9", "task": "a"}) + "\n" + jsonl({"task": "b"}, {"id": 1, "task": "c"}), ""
    )

    cases = load_suite("support")

    assert [(case.id, case.task) for case in cases] == [
        ("support/Z 9", "a"),
        ("support/2", "b"),
        ("support/1", "c"),
    ]
    for names in (["support", "support/2"], ["scenarios/support.toml"]):
        assert canonical(cases_named(names)) == canonical(cases)
    assert load_case("support/2").row == {"task": "b"}
    assert shown_cases()["support/2"].row == {}


def test_values_are_put_in_once_and_other_braces_stay():
    row = {"message": " {order} \\1 {{x}}\u2028\n", "order": 7.0, "rush": True}
    write(jsonl(row), """task = '{message}|{order}|{rush}|{"a": {"b": 1}}|{{order}}'""")

    assert load_case("support/1").task == row["message"] + '|7|true|{"a": {"b": 1}}|{order}'


TABLE = 'id,message\nA-2,"Café; one,\n""two"""\n'


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
        TABLE.replace("\n", "\r\n"),
        'sep=;\nID;Message;\nA-2;"Café; one,\n""two""";\n;;\n',
        'Our tasks\n\nid\tmessage\nA-2\t"Café; one,\n""two"""',
        'id, message\nA-2, "Café; one,\n""two"""\n\ufeffid, message\n',
        ',id,message\n0,A-2,"Café; one,\n""two"""\n',
    ],
)
def test_a_table_is_read_however_it_was_saved(content):
    write(content, name="tasks.csv")

    [case] = load_suite("support")

    assert (case.id, case.task, len(case.row)) == ("support/A-2", 'Café; one,\n"two"', 2)


@pytest.mark.parametrize("form", ["{0}\r\n\ufeff{1}", "{0}{1}", "[\n{0},\n{1}\n]\n"])
def test_json_rows_may_be_indented_joined_or_in_a_list(form):
    write(form.format(*(json.dumps({"message": text}, indent=2) for text in "ab")))

    assert [case.task for case in load_suite("support")] == ["a", "b"]


GOOD = '{"id": "a", "message": "x"}\n\n'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.jsonl", GOOD + '{"message": "y"\n' + GOOD, "line 3: it is not valid JSON"),
        ("t.jsonl", GOOD + '{"message": NaN}', "line 3: it is not valid JSON"),
        ("t.jsonl", GOOD + '["y"]', "line 3: a row must be an object"),
        ("t.jsonl", GOOD + '{"mesage": "y"}', "line 3: it has no `message`. It has `mesage`"),
        ("t.jsonl", GOOD + '{"message": null}', "line 3: its `message` is null"),
        ("t.jsonl", GOOD + '{"message": " "}', "line 3: its task is empty"),
        ("t.jsonl", GOOD + '{"message": "\\u0000"}', "line 3: its task holds a NUL"),
        ("t.jsonl", GOOD + '{"id": [1], "message": "y"}', "line 3: `id` must be text"),
        ("t.jsonl", GOOD + GOOD, "line 3: support/a is also on line 1"),
        ("t.jsonl", "\n", "has no rows"),
        ("t.csv", 'message\n"a\nb"\nc, d\n', "line 4: it has more cells"),
        ("t.csv", "id,message\n1,a\n2\n", "line 3: it has fewer cells"),
        ("t.csv", 'id,message\n1,"a\n2,b\n', "line 2: it is not valid CSV"),
        ("t.csv", "id,text\n1,a\n", "line 1: there is no column `message`. It has `id` and `text`"),
        ("t.csv", "message,message\na,b\n", "line 1: two columns are named"),
        ("t.csv", b"PK\x03\x04\0\0", "is not text"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(name, content, said):
    write(content, name=name)

    with pytest.raises(BadInput) as refused:
        load_suite("support")

    assert name in str(refused.value)
    assert said in str(refused.value)
    assert load_suite("quick")


def test_a_rows_case_does_not_depend_on_the_other_rows_or_the_files_name():
    write(echoed(("a", "x"), ("b", "y")))
    before = canonical(load_case("support/b"))

    write(echoed(("b", "y"), ("c", "z")), name="other.jsonl")

    assert canonical(load_case("support/b")) == before


def test_a_files_world_is_asked_for_its_sources_once():
    write(echoed(*((str(n), "x") for n in range(300))))
    Path("scenarios/desk.py").write_text("""from agentlab.extend import World
class Desk(World):
    version, tool_names = 1, ("hours",)
    open = tools = observe = check = None
    def validate(self, case):
        pass
    def sources(self, case, folder):
        with open("asked", "a") as file:
            file.write("once")
        return {"seed.txt": "", "tasks.jsonl": "taken in by a glob"}
""")

    cases = cases_named(["support", "support/7"])

    assert (len(cases), cases[7].sources) == (300, {"seed.txt": ""})
    assert Path("asked").read_text() == "once"


def test_a_world_with_tools_needs_them_listed():
    write(echoed(("a", "x")))
    path = Path("scenarios/support.toml")
    path.write_text(path.read_text().replace('tools = ["hours"]\n', ""))

    with pytest.raises(BadInput, match=r"`tools` is missing.* hours"):
        load_suite("support")


def test_what_takes_one_case_asks_for_a_row():
    write(echoed(("a", "x")))

    with pytest.raises(BadInput, match="Name a row, such as 'support/a'"):
        agentlab.run("support")
    with pytest.raises(BadInput, match="It has support/a"):
        load_case("support/b")


def test_an_edited_row_needs_no_new_version_and_an_edited_file_does(cli):
    agent()
    write(echoed(("A-2", "{task} $x"), (ODD_ID, "y")))
    ran = cli("run", "support", "--agent", "echo", "--json")
    assert (ran.code, ran.json["source"], ran.json["runsMade"]) == (0, "support", 2)

    write(echoed(("A-2", "edited"), (ODD_ID, "y")))
    again = cli("run", "support/A-2", "--agent", "echo", "--json")
    assert (again.code, again.json["case"], again.json["reply"]) == (0, "support/A-2", "edited")

    write(echoed(("A-2", "edited"), (ODD_ID, "y")), 'task = "Hi. {message}"')
    assert "has changed in `task`" in cli("run", f"support/{ODD_ID}", "--agent", "echo").stderr
    write(echoed(("A-2", "again")), 'task = "{message}"\nsetup = { opens = "10" }')
    assert "has changed in `setup` since" in cli("run", "support", "--agent", "echo").stderr

    # The first run's row is gone, and it is still graded as it was run.
    regraded = cli("evaluate", ran.json["id"], "--current", "--json")
    assert regraded.code == 0, regraded.stderr


def test_one_repeat_of_six_rows_is_enough_for_a_gate_and_any_id_reaches_the_reports(cli):
    agent()
    agent("mute", "print('no')")
    write(echoed((ODD_ID, "x"), *((f"A-{n}", "y") for n in range(5))))
    files = ("--junit", "j.xml", "--html", "p.html", "--export", "e.json")
    gate = ("--repeats", 1, "--fail-on", "worse", "--json")

    compared = cli("compare", "echo", "mute", "--case", "support", *gate, *files)

    assert (compared.code, compared.json["comparisons"][0]["verdict"]) == (1, "worse")
    assert (compared.json["runsPlanned"], compared.json["runsMade"]) == (12, 12)
    names = [test.get("name") for test in ElementTree.parse("j.xml").iter("testcase")]
    assert f"support/{ODD_ID}" in names
    assert cli("verify", "e.json").code == 0


def test_the_tasks_are_hidden_from_an_agent_and_guarded(cli):
    write(echoed(("a", "x")), name="../answers.jsonl")
    agent("writer", "open('../answers.jsonl', 'a').write(' ')", "confine = false")
    assert cli("run", "support/a", "--agent", "writer", "--json").json["verdict"] == "tampered"

    if why := why_paths_cannot_be_hidden():
        pytest.skip(why)
    write(echoed(("a", "the answer")))
    peek = "print('Read', open('../scenarios/tasks.jsonl').read())"
    agent("reader", peek, 'files = ["../scenarios/tasks.jsonl"]')
    ran = cli("run", "support/a", "--agent", "reader", "--json")
    assert (ran.json["verdict"], "the answer" in ran.json["reply"]) == ("fail", False)
