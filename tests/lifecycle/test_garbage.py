import shutil

from airflow_keras_remote.lifecycle.garbage import collect
from tests.support.jobs import Jobs, kubernetes_extra, leftovers, make_folder
from tests.support.waiting import eventually


class Runs:
    """Airflow's side, which tests/operators/test_command_line.py has for real."""

    def __init__(self, *active):
        self.active = active

    def has_ended(self, owner):
        return None if "unknown" in self.active else owner.task_id not in self.active

    def state(self, owner, task_id):
        return "running" if task_id in self.active else "success"

    def is_active(self, owner, task_id):
        return task_id in self.active


def test_old_files_go_and_live_jobs_history_and_other_deployments_stay(kubernetes, cluster, namespace):
    def gc(retention, *active):
        rows = collect(kubernetes.target, kubernetes.services, Runs(*active), retention, dry_run=False)
        return sorted((row["kind"], row["name"][:7] * (row["kind"] != "data")) for row in rows)

    storage = make_folder(kubernetes.shared / "other")
    other = Jobs(kubernetes_extra(storage, namespace), kubernetes.image, kubernetes.project, storage)
    for jobs, task_id in ((other, "theirs"), (kubernetes, "live"), (kubernetes, "wiped")):
        jobs.run("sleep 600", task_id=task_id, goal="launched")
    shutil.rmtree(next(kubernetes.shared.glob("jobs/kr-wiped-*")))
    kubernetes.run("true", task_id="done")
    (kubernetes.project / "data").write_text("x")
    kubernetes.stager().stage("data")
    (make_folder(kubernetes.shared / "history") / "kept").touch()

    assert gc(3600, "unknown") == []
    assert gc(3600, "live") == [("workload", "kr-wipe")]
    assert gc(0, "live", "done") == []
    assert gc(0, "live") == [("files", "kr-done")]
    (make_folder(kubernetes.shared / "jobs/kr-newer/records") / "round-1.opened.json").write_text('{"format": 99}')
    assert gc(0) == [("job", "kr-live"), ("job", "kr-newe")]
    shutil.rmtree(kubernetes.shared / "jobs/kr-newer")
    eventually(lambda: {name.partition("/")[2][:7] for name in leftovers(cluster, namespace)} == {"kr-thei"})
    gc(0)
    gc(0)
    assert not [*kubernetes.shared.glob("jobs/*"), *kubernetes.shared.glob("data/*")]
    assert (kubernetes.shared / "history/kept").exists()
