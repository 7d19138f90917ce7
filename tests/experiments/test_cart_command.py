import json
from pathlib import Path

import numpy as np
import pytest

import bridge
from experiments import cart
from jaxwm.cart import declared
from jaxwm.cart.declared import NOMINAL
from jaxwm.cart.world import World, replay

pytestmark = pytest.mark.usefixtures("unoptimised")


def run(*options):
    cart.main(list(options))
    report = json.loads(Path("runs/cart/report.json").read_text(), parse_constant=pytest.fail)
    return report, Path("runs/cart/report.html").read_text()


def test_anyone_can_replay_the_report_and_the_verdict_comes_last(capsys):
    report, _ = run("--start", "0.5", "0", "-3", "-1", "--start", "0.1", "0.1")
    assert len(report["episodes"]) == 3 * 2 * 3 and not report["exposure"]["exposed"]
    assert {episode["success"] for episode in report["episodes"]} == {True, False}
    for episode in report["episodes"]:
        traces = replay(
            episode["start"], episode["forces"], World("", episode["mass"], episode["drag"])
        )
        assert traces.success[0] == episode["success"]
    assert capsys.readouterr().out.strip().endswith(report["results"][0]["verdict"]["text"])


def test_a_project_keeps_its_recipe_and_shows_notes_as_text():
    run("--project", "p.json", "--horizon", "1", "--conclusion", "<script>no</script>")
    report, page = run("--project", "p.json", "--reserved")
    assert report["exposure"]["first_recipe"]["horizon"] == 1
    assert [result["group"] for result in report["results"]] == [
        "development",
        "transfer",
        "reserved",
    ]
    assert "<script>" not in page and "&lt;script&gt;no&lt;/script&gt;" in page
    assert "complete, not assessed" in page and "Reject planning" in page
    failures = sum(not e["success"] for result in report["results"] for e in result["episodes"])
    assert page.partition("Every failed case")[2].count("FAILED") == failures > 0


def test_the_cart_mlp_is_exported_and_plans_the_same_when_brought_back(monkeypatch):
    # The sweep would fit an MLP for each coverage.
    monkeypatch.setattr(declared, "COVERAGES", {"wide": declared.COVERAGES["wide"]})
    fitted, _ = run("--model", "mlp")
    step = bridge.load_torch("runs/cart/cart_mlp.pt")(np.array([[0.5, 0.5]]), np.ones((1, 1)))
    np.testing.assert_allclose(step.detach(), NOMINAL.step([[0.5, 0.5]], 1), atol=5e-3)
    brought, _ = run("--model-file", "runs/cart/cart_mlp.pt")
    assert brought["episodes"] == fitted["episodes"]
    assert brought["results"][0]["own_model"].startswith("cart_mlp.pt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--start 1", "a position and a speed"),
        ("--start nan 0", "a position and a speed"),
        ("--start 1.1 0.4", "reserved start"),
        ("--horizon 0", "horizon must be"),
        ("--import absent.json", "cannot read"),
        ("--project runs/cart/report.json", "would replace"),
    ],
)
def test_mistakes_end_in_one_line(options, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        cart.main(options.split())
