import itertools
import random

from agentlab.core.diffs import changes_between
from agentlab.web.rendering import render
from agentlab.web.trial.flow import HEIGHT, draw, flow_between
from agentlab.web.trial.view import lines_of


def graph(nodes, links, **settings):
    return {
        "nodes": [{"id": n, "kind": "action", "name": n, **settings.get(n, {})} for n in nodes],
        "edges": [{"id": f"e{at}", "from": a, "to": b} for at, (a, b) in enumerate(links)],
    }


def test_each_node_and_edge_says_what_became_of_it():
    old = graph("abcd", ["ab", "bc", "cd"], b={"to": "x"})
    flow = flow_between(old, graph("abxc", ["bx", "xc", "ab"], b={"to": "y"}))

    marks = [(box.node.id, box.node.mark) for box in draw(flow).boxes]
    assert marks == [("a", ""), ("b", "changed"), ("x", "added"), ("c", ""), ("d", "removed")]
    edges = {edge.source + edge.target: edge.mark for edge in flow.edges}
    assert edges == {"ab": "", "bx": "added", "xc": "added", "bc": "removed", "cd": "removed"}


def test_any_graph_is_drawn_whole_with_no_node_on_another():
    for chance in map(random.Random, range(60)):
        names = [f"n{at}" for at in range(chance.randint(1, 80))]
        old, new = (
            graph(
                chance.sample(names, len(names) * 4 // 5),
                [chance.choices(names, k=2) for _ in names],
            )
            for _ in range(2)
        )
        flow = flow_between(old, new)
        drawing = draw(flow)

        assert sorted(box.node.id for box in drawing.boxes) == sorted(flow.nodes)
        assert sorted(map(str, (each.edge for each in drawing.arrows))) == sorted(
            map(str, flow.edges)
        )
        assert all(a.y + HEIGHT < b.y for a, b in itertools.pairwise(drawing.boxes))
        assert all(box.x + box.width <= drawing.width for box in drawing.boxes)


def test_eighty_branches_that_meet_again_fit_a_phone():
    middle = [f"n{at}" for at in range(80)]
    wide = graph(["s", *middle, "o"], [link for n in middle for link in (("s", n), (n, "o"))])

    assert draw(flow_between(wide, wide)).width <= 340


def test_only_the_lines_that_differ_are_marked_and_a_change_of_type_shows():
    prompt, number = changes_between({"p": "a\nb", "n": 1}, {"p": "a\nc", "n": "1"})

    assert list(lines_of(prompt)) == [("span", "a"), ("del", "b"), ("ins", "c")]
    assert list(lines_of(number)) == [("del", "1"), ("ins", '"1"')]


def test_the_picture_labels_a_change_and_an_agents_words_stay_text():
    new = graph("ab", ["ab"], a={"note": "<i>"}, b={"name": "</svg><i>"})
    flow = flow_between(graph("a", []), new)
    shown = {"flow": flow, "drawing": draw(flow), "box_height": HEIGHT, "lines_of": lines_of}

    html = render("trial/flow.html", **shown, here="/trials/t", node="a")

    picture, settings = html.split("<svg")[1].split("</svg>")
    assert all(words in picture for words in (">Changed<", ">Added<", 'href="/trials/t?node=b"'))
    assert "<pre>&lt;i&gt;</pre>" in settings
    assert "<i>" not in html
