"""Verdicts on statuses that the real kubelet and controllers write, but that the test cluster gives slowly or never."""

from dataclasses import replace

import pytest

from airflow_keras_remote import Pathways
from airflow_keras_remote.backends.kubernetes.events import with_refusal
from airflow_keras_remote.backends.kubernetes.kueue import with_queue_status
from airflow_keras_remote.backends.kubernetes.status import read_observation, with_children
from airflow_keras_remote.lifecycle.backend import Observation
from airflow_keras_remote.lifecycle.summary import job_error
from airflow_keras_remote.lifecycle.verdict import judge, why_waiting
from airflow_keras_remote.runtime.protocol import Abort, HostExit, HostStart, Moment
from airflow_keras_remote.state.history import Attempt
from tests.backends.samples import job_manifest, previewed

STAMP = "1970-01-01T00:00:01Z"
RUNNING = {"running": {}}
FLAVORS = "couldn't assign flavors to pod set main: "
TOO_BIG = (
    "insufficient quota for cpu in flavor a, previously considered podsets requests (0) + current podset request (9) "
    "> maximum capacity (4)"
)


def condition(kind, reason="", message="", status="True"):
    return {"type": kind, "status": status, "reason": reason, "message": message}


def top(*conditions, **labels):
    return {"metadata": {"name": "j", "labels": labels}, "spec": {}, "status": {"conditions": list(conditions)}}


def ended(code, message=""):
    return {"terminated": {"exitCode": code, "reason": "Error", "message": message}}


def container(name, state, restarts=0, before=None):
    return {"name": name, "image": "image", "state": state, "restartCount": restarts, "lastState": before or {}}


def pod(host, *containers, sidecars=(), phase="Running", **status):
    labels = {"batch.kubernetes.io/job-completion-index": str(host)}
    return {
        "metadata": {"name": f"pod-{host}", "uid": f"uid-{host}", "creationTimestamp": STAMP, "labels": labels},
        "spec": {
            "containers": [{"name": "base", "image": "image"}],
            "initContainers": [{"name": each["name"], "restartPolicy": "Always"} for each in sidecars],
        },
        "status": {"phase": phase, "containerStatuses": containers, "initContainerStatuses": sidecars, **status},
    }


def interrupted(workload, host=0):
    started = [HostStart(each, f"uid-{each}", 10) for each in range(workload.spec.hosts)]
    stop = HostExit(host, f"uid-{host}", 60, "interrupted", "It received SIGTERM.")
    return Attempt(workload.launch, started=started, running=Moment(10), stopping=[stop])


def error(workload, attempt, seen, now=61):
    outcome = judge(attempt, workload.spec, seen, now)
    return outcome and str(job_error(workload, attempt, outcome))


@pytest.mark.parametrize("was_queued", [False, True])
@pytest.mark.parametrize(
    ("message", "verb", "advice"),
    [
        ('Usage of EmptyDir volume "v" exceeds the limit "1Gi". ', "failed", "sizeLimit in pod_override"),
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
            "failed",
            "'ephemeral-storage': ...",
        ),
        ('Container base exceeded its local ephemeral storage limit "1Gi". ', "failed", "'ephemeral-storage': ..."),
        (
            "The node was low on resource: memory. Threshold quantity: 1, available: 0. ",
            "was preempted",
            "'memory': ...",
        ),
        ("Pod was terminated in response to imminent node shutdown.", "was preempted", "max_preemptions"),
    ],
)
def test_a_signal_is_judged_by_the_pods_final_status(message, verb, advice, was_queued):
    workload = previewed(num_hosts=2)
    attempt, job = interrupted(workload), top(*[condition("Suspended", status="False")] * was_queued)
    attempt.abort = Abort(61, HostExit(1, "uid-1", 61, "failed", "Connection reset by peer"))
    for state in (RUNNING, ended(137)):
        stopping = read_observation(job, [pod(0, container("base", state))], workload.spec)
        assert error(workload, attempt, stopping) is None
    assert "was preempted" in error(workload, attempt, stopping, now=100)
    status = {"reason": "Terminated" if "shutdown" in message else "Evicted", "message": message}
    status["conditions"] = [condition("DisruptionTarget", "TerminationByKubelet", message)] * (verb != "failed")
    final = pod(0, container("base", ended(137)), phase="Failed", **status)
    text = error(workload, attempt, read_observation(job, [final], workload.spec))
    assert text.startswith(f"Attempt 1 {verb} on host 0")
    assert message.strip() in text
    assert advice in text


def test_a_sidecar_that_fails_its_pod_is_blamed_for_the_hosts_that_are_then_stopped():
    workload = previewed(num_hosts=2)
    attempt = replace(interrupted(workload, 1), exit=[HostExit(0, "uid-0", 50, "succeeded")])
    done = pod(0, container("base", ended(0)), container("upload", ended(3, "denied")), phase="Failed")
    seen = read_observation(top(condition("FailureTarget")), [done], workload.spec)
    assert "failed on host 0: Another container" in error(workload, attempt, seen)
    assert seen.pods[0].server_crash == "The container upload had ended, with code 3 (Error): denied"


def test_a_sidecar_fails_the_start_only_if_it_keeps_ending_and_not_when_it_is_stopped():
    workload, waiting = previewed(), {"waiting": {"reason": "CrashLoopBackOff"}}

    def seen(base, *sidecar):
        return read_observation(
            top(), [pod(0, container("base", base), sidecars=[container("mount", *sidecar)])], workload.spec
        )

    once, often = (seen({"waiting": {}}, waiting, restarts, ended(1, "no bucket")) for restarts in (1, 2))
    assert error(workload, Attempt(workload.launch), once) is None
    assert why_waiting(once) == "The container mount has ended, with code 1 (Error): no bucket"
    assert "mount keeps ending, with code 1 (Error): no bucket" in error(workload, Attempt(workload.launch), often)
    assert seen(RUNNING, waiting, 5, ended(1)).pods[0].state == "running"
    assert seen(ended(0), ended(143)).pods[0].server_crash == ""


@pytest.mark.parametrize("set_conditions", [[], [condition("Failed", "ReachedMaxRestarts")]])
def test_a_job_sets_cause_is_on_its_job(set_conditions):
    workload = previewed(accelerator="v6e-8", pathways=Pathways(jax_version="0.10.2"))

    def verdict(reason):
        child = top(
            condition("FailureTarget", reason, reason), **{"jobset.sigs.k8s.io/replicatedjob-name": "pathways-worker"}
        )
        seen = with_children(read_observation(top(*set_conditions), [], workload.spec), [child], workload.spec)
        return error(workload, interrupted(workload), replace(seen, last_crash="Its last lines"))

    assert verdict("DeadlineExceeded").startswith("Attempt 1 timed out")
    assert verdict("BackoffLimitExceeded").startswith("Attempt 1 failed: Pathways' workers kept crashing")
    assert "Its last lines" in verdict("BackoffLimitExceeded")


def test_a_manifest_whose_pods_are_gone_is_judged_by_what_they_showed():
    workload = previewed(body=job_manifest())
    attempt, failed = Attempt(workload.launch), Observation(exists=True, ended="failed", message="Backoff.")
    assert "was preempted: Drained." in error(workload, attempt, replace(failed, last_disruption="Drained."))
    assert "failed: Backoff.\n\nNo GPU" in error(workload, attempt, replace(failed, last_crash="No GPU"))


@pytest.mark.parametrize(
    ("message", "is_hopeless"),
    [
        ("ClusterQueue q doesn't exist", True),
        ("ClusterQueue q is inactive", False),
        (f"{FLAVORS}{TOO_BIG}, flavor b doesn't match node affinity", True),
        (f"{FLAVORS}untolerated taint {{spot true NoSchedule <nil>}} in flavor a", True),
        (f"{FLAVORS}resource google.com/tpu unavailable in ClusterQueue", True),
        (f"{FLAVORS}{TOO_BIG}, insufficient unused quota for cpu in flavor b, 2 more needed", False),
        (
            f"{FLAVORS}insufficient unused quota for cpu in flavor b, 2 more needed, untolerated taint t in flavor c",
            False,
        ),
        (
            f"{FLAVORS}untolerated taint t in flavor a, insufficient unused quota for cpu in flavor b, 2 more needed",
            False,
        ),
        ("Exceeded the PodsReady timeout ml/job-a", False),
    ],
)
def test_kueues_reason_is_shown_and_fails_the_job_only_if_waiting_cannot_help(message, is_hopeless):
    workload, held = previewed(), top(condition("QuotaReserved", "Pending", message, "False"))
    seen = with_queue_status(Observation(exists=True, suspended=True), [held])
    assert why_waiting(seen).endswith(f"Kueue says: {message}.")
    assert bool(error(workload, Attempt(workload.launch), seen, now=1)) == is_hopeless


def test_an_admission_check_is_shown():
    held = top(condition("QuotaReserved"))
    held["status"]["admissionChecks"] = [{"name": "dws", "state": "Pending", "message": "Waiting for resources"}]
    assert with_queue_status(Observation(), [held]).message.endswith("dws is Pending. Waiting for resources.")


@pytest.mark.parametrize(("cause", "verb"), [("Deactivated", "was lost"), ("Preempted", "was preempted")])
def test_kueue_says_on_a_sets_pods_why_it_deletes_them(cause, verb):
    workload = previewed(workload="lws")
    evicted = pod(
        0, container("base", RUNNING), conditions=[condition("TerminationTarget", f"WorkloadEvictedDueTo{cause}")]
    )
    assert verb in error(workload, interrupted(workload), read_observation(top(), [evicted], workload.spec))


@pytest.mark.parametrize(
    ("message", "timeout"),
    [
        (
            'pods "p" is forbidden: exceeded quota: q, requested: cpu=2,a=1, used: cpu=3,a=1, limited: cpu=4,a=9',
            None,
        ),
        ('pods "p" is forbidden: exceeded quota: q, requested: memory=2Gi, used: memory=0, limited: memory=900Mi', 60),
        ('pods "p" is forbidden: violates PodSecurity "restricted:latest": runAsNonRoot != true', 0),
        ('admission webhook "warden" denied the request: autogke-pod-limit-constraints', 60),
        ('Internal error occurred: failed calling webhook "w"', None),
    ],
)
def test_a_refused_pod_is_explained(message, timeout):
    harmless = {"reason": "FailedCreate", "message": "denied the request: this is an expected, transient error"}
    event = {"reason": "FailedCreate", "message": f"Error creating: {message}", "eventTime": STAMP}
    seen = with_refusal(Observation(), [event, harmless], [pod(0)])
    assert (seen.message[-20:], seen.timeout) == (f"{message}."[-20:], timeout)
    assert with_refusal(Observation(), [harmless], []) == Observation()
