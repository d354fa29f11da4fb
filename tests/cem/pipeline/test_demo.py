from cem.pipeline import demo


def test_the_demo_says_that_it_is_simulated_and_releases_a_cohort(cli, monkeypatch):
    monkeypatch.setattr(demo, "_PATIENTS", 200)
    done = cli("demo")
    assert done.status == 0 and done.out.startswith("The input is simulated")
    assert cli("audit", "cem-demo/cohort").status == 0
    assert cli("demo").status == 2
