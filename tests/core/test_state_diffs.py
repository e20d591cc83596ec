from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.canonical import canonical
from agentlab.core.diffs import changes_between

values = st.recursive(
    st.sampled_from([None, True, 1, 0, "a", "b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "x"]), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(values, values)
def test_there_is_a_change_exactly_when_two_states_differ(before, after):
    assert bool(list(changes_between(before, after))) == (canonical(before) != canonical(after))


def test_an_item_is_followed_by_its_id_wherever_it_moves():
    before = {"nodes": [{"id": "a", "n": 1}, {"id": "b"}]}
    after = {"nodes": [{"id": "c"}, {"id": "a", "n": True}]}

    assert [(".".join(each.path), each.kind) for each in changes_between(before, after)] == [
        ("nodes.a.n", "changed"),
        ("nodes.b", "removed"),
        ("nodes.c", "added"),
    ]


def test_the_tuples_that_a_model_dumps_are_compared_item_by_item():
    old, new = {"actions": ({"id": "a"},)}, {"actions": ({"id": "a"}, {"id": "b"})}

    assert [(each.path, each.kind) for each in changes_between(old, new)] == [
        (("actions", "b"), "added")
    ]
