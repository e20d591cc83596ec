"""What becomes of a Compose project before it starts."""

import socket

import pytest

from agentlab.core.errors import BadInput
from agentlab.stacks.containers.confinement import EDGE, claimed_names, confine
from agentlab.stacks.docker_engine import OWNER


def confined(db=None, **rest):
    services = {"web": {"build": {"context": "/"}, "image": "mine", "ports": ["80:80"]}}
    resolved = {"services": services | {"db": {"image": "mine", **(db or {})}}, **rest}
    return confine(resolved, "p", entry="web", publish="127.0.0.1:9:80")


def test_only_the_entry_is_published_or_on_a_network_that_leads_out():
    config = confined({"ports": ["5432:5432"], "networks": {"back": None}, "labels": ["a=b=c"]})
    web, db = config["services"].values()

    assert (web["ports"], "ports" in db) == (["127.0.0.1:9:80"], False)
    assert (set(web["networks"]), set(db["networks"])) == ({"default", EDGE}, {"back"})
    assert [name for name, each in config["networks"].items() if not each.get("internal")] == [EDGE]
    assert web["dns"] == db["dns"] == ["127.0.0.1"]
    assert db["labels"] == {"a": "b=c", OWNER: "p"}
    assert all(each["labels"][OWNER] == "p" for each in (web, *config["networks"].values()))


def test_a_build_never_takes_over_the_users_own_tag():
    assert [each["image"] for each in confined()["services"].values()] == ["p:web", "p:web"]


def test_folders_of_this_machine_are_mounted_read_only_in_either_syntax(tmp_path):
    long = {"type": "bind", "source": str(tmp_path), "target": "/b"}
    mounts = [f"{tmp_path}:/a:rw", long, "data:/c:rw", "data:/d:ro", "/e"]
    config = confined({"volumes": mounts}, volumes={"data": None})

    kept = config["services"]["db"]["volumes"]
    assert [each["target"] for each in kept if each.get("read_only")] == ["/a", "/b", "/d"]
    assert [each["type"] for each in kept] == ["bind"] * 2 + ["volume"] * 3
    assert ("volume", "p_data") in claimed_names(config)


def test_python_prints_at_once_unless_the_file_says_otherwise():
    web, db = confined({"environment": {"PYTHONUNBUFFERED": "", "A": None}})["services"].values()

    assert web["environment"] == {"PYTHONUNBUFFERED": "1"}
    assert db["environment"] == {"PYTHONUNBUFFERED": "", "A": None}


def test_a_mount_inside_a_read_only_folder_needs_its_mount_point(tmp_path):
    db = {"volumes": [f"{tmp_path}:/app:rw", "/app/node_modules", "/app/node_modules/.cache"]}
    with pytest.raises(BadInput, match="mounts /app/node_modules inside /app") as refused:
        confined(db)
    assert f"Create {tmp_path}/node_modules" in refused.value.next_step

    (tmp_path / "node_modules").mkdir()
    assert len(confined(db)["services"]["db"]["volumes"]) == 3


@pytest.mark.parametrize("mounted", ["run/docker.sock", "run", "."])
def test_a_socket_is_refused_since_read_only_does_not_close_it(tmp_path, monkeypatch, mounted):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("run/docker.sock")

    with pytest.raises(BadInput, match="mounts a socket at /a"):
        confined({"volumes": [f"{tmp_path / mounted}:/a:ro"]})


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"db": {"network_mode": "host"}}, "`network_mode`"),
        ({"db": {"privileged": True}}, "`privileged`"),
        ({"db": {"volumes_from": ["container:other"]}}, "`volumes_from`"),
        ({"db": {"devices": ["/dev/null"]}}, "`devices`"),
        ({"db": {"ipc": "host"}}, "`ipc`"),
        ({"db": {"deploy": {"replicas": 2}}}, "replicas"),
        ({"db": {"volumes": ["/no/such/folder:/a:rw"]}}, "missing path at /a"),
        ({"volumes": {"data": {"external": True}}}, "volume data is external"),
        ({"volumes": {"data": {"driver_opts": {"o": "bind"}}}}, "own driver"),
        ({"networks": {"default": {"external": True}}}, "network default is external"),
        ({"networks": {"default": {"driver": "macvlan"}}}, "own driver"),
    ],
)
def test_what_would_reach_beyond_the_stack_is_refused(parts, cause):
    with pytest.raises(BadInput, match=cause):
        confined(**parts)
