"""What becomes of a Compose project before it starts."""

import pytest

from agentlab.contracts.errors import BadInput
from agentlab.stacks.containers.confinement import EDGE, claimed_names, confine
from agentlab.stacks.containers.engine import OWNER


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


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"db": {"network_mode": "host"}}, "`network_mode`"),
        ({"db": {"privileged": True}}, "`privileged`"),
        ({"db": {"volumes_from": ["container:other"]}}, "`volumes_from`"),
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
