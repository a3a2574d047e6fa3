from repositories import clone, dvc, git, git_holds_rows, results, stale_stages


def test_a_remote_restores_a_run_and_an_experiment_in_a_second_clone(customers, tmp_path):
    dvc(customers, "remote", "add", "--default", "store", tmp_path / "store")
    dvc(customers.commit(), "push")
    hub = clone(customers, tmp_path / "hub.git", "--bare")
    git(customers, "remote", "add", "origin", hub.root)

    colleague = clone(hub, tmp_path / "colleague")
    dvc(colleague, "pull")
    assert results(colleague) == results(customers)
    assert stale_stages(colleague) == set()

    customers.shell("logitlab", "sweep", "-S", "split.seed=3", "--name", "shared")
    dvc(customers, "exp", "push", "origin", "shared-1")
    dvc(colleague, "exp", "pull", "origin", "shared-1")
    baseline = results(colleague)
    for each in (customers, colleague):
        each.shell("logitlab", "apply", "shared-1")
    assert results(colleague) == results(customers) != baseline
    assert stale_stages(colleague) == set()
    assert not any(map(git_holds_rows, (customers, hub, colleague)))
