"""What ``body`` takes, and what is made of it."""

import copy
import json
import re
from pathlib import Path

import pytest
import yaml
from kubernetes import client

from airflow_keras_remote.backends.kubernetes.host_names import HostNames
from airflow_keras_remote.backends.kubernetes.workloads import chain, companions
from airflow_keras_remote.errors import InvalidJobError, UserCodeError
from airflow_keras_remote.spec.manifest import load_manifest, pods_at_once, pods_to_start, room_for_name
from tests.backends.samples import SERVICE_AND_JOB, job_manifest, job_set_manifest, previewed
from tests.support.jobs import leftovers
from tests.support.waiting import eventually

SERVICE, CONFIG_MAP, JOB = yaml.safe_load_all(SERVICE_AND_JOB)


def load(body, folder=Path()):
    return load_manifest(body, folder, lambda text: text)


def listed(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}


def test_every_form_gives_one_manifest_that_can_be_loaded_again(tmp_path):
    (tmp_path / "all.yaml").write_text(f"---\n{SERVICE_AND_JOB}---\n")
    (tmp_path / "service.yaml").write_text(yaml.safe_dump(SERVICE))
    model = client.V1ConfigMap(
        api_version="v1", kind="ConfigMap", metadata={"name": "scripts"}, data=CONFIG_MAP["data"]
    )
    job = {**JOB, "spec": {**JOB["spec"], "parallelism": 2, "activeDeadlineSeconds": 600}}
    (tmp_path / "tabs.json").write_text(json.dumps([SERVICE, CONFIG_MAP, JOB], indent="\t"))
    forms = ["all.yaml", "tabs.json", SERVICE_AND_JOB, listed(SERVICE, CONFIG_MAP, JOB), ["service.yaml", JOB, model]]
    for form in [*forms, load(SERVICE_AND_JOB)]:
        assert load(form, tmp_path) == listed(job, SERVICE, CONFIG_MAP)
    assert load([job]) == load(job) == job


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (job_manifest(activeDeadlineSeconds="10m"), "spec.activeDeadlineSeconds must be a whole number, not '10m'"),
        (job_manifest(parallelism=True), "spec.parallelism must be a whole number"),
        (job_manifest(pod={"containers": {"name": "a"}}), "spec.template.spec.containers must be a list"),
        (job_manifest(pod={"containers": [{}]}), "needs named containers"),
        (SERVICE_AND_JOB.replace("value: train}", "value: 010}"), r"env\[2\].value must be text, not 8. Put it in"),
        (SERVICE_AND_JOB.replace("---\n", ""), "second kind on line 11. Put '---'"),
        ([SERVICE], "must hold one manifest with 'kind: Job' or 'kind: JobSet', but has the Service hosts"),
        ([JOB, JOB], "but has the Job train, the Job train"),
        ([JOB, SERVICE, SERVICE], "the Service hosts twice"),
        ([JOB, {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}], "Claim data, but only.*kubectl apply"),
        ([JOB, {"kind": "Service"}], "no metadata.name"),
        ({**JOB, "kind": "Jobset"}, "has the kind 'Jobset'. Did you mean 'JobSet'"),
        ([JOB, 3], "must hold Kubernetes manifests"),
        ({"spec": {}}, "a document with no kind"),
        (job_set_manifest({"w" * 40: (1, JOB)}), "makes its pods' names too long"),
    ],
)
def test_a_mistake_is_named(body, message):
    with pytest.raises(InvalidJobError, match=message):
        load(body)


def test_a_job_set_counts_the_pods_of_all_its_jobs():
    body = job_set_manifest({"head": (1, job_manifest()), "workers": ("3", JOB)})
    assert (pods_at_once(load(body)), pods_to_start(load(body)), room_for_name(load(body))) == (7, 7, 45)
    body["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "head", "status": "Complete"}]
    body["spec"]["coordinator"] = {"replicatedJob": "head"}
    assert (pods_to_start(load(body)), room_for_name(load(body))) == (1, 26)


@pytest.mark.parametrize(
    ("text", "renamed"),
    [
        ("train-0.peers,train-1.peers:8476", "NEW-0.NEW-peers,NEW-1.NEW-peers:8476"),
        ("grpc://train-$(INDEX).peers.ml.svc.cluster.local", "grpc://NEW-$(INDEX).NEW-peers.ml.svc.cluster.local"),
        ('f"train-{i}.peers" train-$((n+1)).peers', 'f"NEW-{i}.NEW-peers" NEW-$((n+1)).NEW-peers'),
        ("${JOB}-0.$DOMAIN gs://bucket/$JOB", "NEW-0.NEW-peers gs://bucket/$JOB"),
        ("$(FROM_LABEL)-0.peers $(hostname).peers", "$(FROM_LABEL)-0.NEW-peers $(hostname).NEW-peers"),
        ("${ADDR:-train-0.train}", "${ADDR:-NEW-0.NEW}"),
        (
            "curl http://peers/ready peers:80 --master_addr=peers",
            "curl http://NEW-peers/ready NEW-peers:80 --master_addr=NEW-peers",
        ),
        ('[ "$(hostname)" = train-0 ]', '[ "$(hostname)" = NEW-0 ]'),
        ("wait-for headless-svc", "wait-for NEW-headless-svc"),
        ("python -m app.train train --mode=train --split train-0 model.train() peers = 3", None),
        ("gs://train/train-0.peers train-0.csv data-0.train train.py /data/headless-svc", None),
        ("--input=train-00001.tfrecord retrain-0.peers train:1", None),
    ],
)
def test_only_what_must_be_a_host_is_renamed(text, renamed):
    services = {"peers": "NEW-peers", "train": "NEW", "headless-svc": "NEW-headless-svc"}
    hosts = HostNames(("train", "NEW"), [], services, {"JOB": "train", "DOMAIN": "peers"}, "ml")
    assert hosts.renamed(text) == (renamed or text)


def test_references_follow_their_objects_and_others_are_left_alone():
    job = copy.deepcopy(JOB)
    job["metadata"] |= {"uid": "1", "resourceVersion": "2"}
    job["spec"]["template"]["metadata"] = {"labels": {"app": "a", "job-name": "train", "controller-uid": "1"}}
    sources = [
        {"configMapRef": {"name": "scripts", "optional": True}},
        *({"secretRef": {"name": n}} for n in ("token", "scripts")),
    ]
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources
    services = [{**SERVICE, "metadata": {"name": app}, "spec": {"selector": {"app": app}}} for app in "ab"]
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}, "stringData": {"a": "b"}}
    workload = previewed(body=[job, CONFIG_MAP, secret, *services])
    ((_, made),), name = chain(workload), workload.name
    assert made["spec"]["template"]["spec"]["containers"][0]["envFrom"] == [
        {"configMapRef": {"name": f"{name}-scripts"}},
        {"secretRef": {"name": f"{name}-token"}},
        {"secretRef": {"name": "scripts"}},
    ]
    assert made["metadata"].keys() == {"name", "labels", "annotations"}
    labels = made["spec"]["template"]["metadata"]["labels"]
    assert (labels["job-name"], "controller-uid" in labels) == (name, False)
    selectors = [each["spec"]["selector"] for resource, each in companions(workload, {}) if resource == "services"]
    assert selectors == [{"app": "a", "keras-remote/workload": name}, {"app": "b"}]


def test_two_runs_of_a_job_with_its_service_find_their_own_pods_and_leave_nothing(kubernetes, cluster, namespace):
    text = SERVICE_AND_JOB.replace("SHARED", str(kubernetes.shared))
    followers = [kubernetes.submit(listed(*yaml.safe_load_all(text)), task_id=name) for name in "ab"]
    eventually(lambda: [each.poll() for each in followers] and kubernetes.text.count("] train found") == 4)
    assert len(leftovers(cluster, namespace)) == 10
    found = re.findall(r"train found (\S+) (\S+)", kubernetes.text)
    assert (len(set(found)), len(set(sum(found, ())))) == (2, 4)
    (kubernetes.shared / "go").touch()
    assert [kubernetes.finish(each) for each in followers] == [None, None]
    eventually(lambda: not leftovers(cluster, namespace))


def test_a_job_set_is_followed_to_its_success_or_to_the_container_that_failed(
    kubernetes, controllers, cluster, namespace
):
    finds = job_manifest("until getent hosts set-b-0-0.net; do sleep 0.5; done; echo found")
    ends_with_the_set = job_manifest("trap exit TERM; echo up; sleep 600 & wait")
    policies = {"network": {"subdomain": "net"}, "successPolicy": {"operator": "All", "targetReplicatedJobs": ["a"]}}
    kubernetes.run(job_set_manifest({"a": (1, finds), "b": (1, ends_with_the_set)}, **policies))
    assert {"[host 0] found", "[host 1] up"} <= set(kubernetes.text.splitlines())

    setup = {"name": "fetch", "image": cluster.python_image, "command": ["sh", "-c", "echo no such bucket; exit 4"]}
    with pytest.raises(UserCodeError, match=r"(?s)The container fetch of \S+ ended with code 4.*no such bucket"):
        kubernetes.run(job_set_manifest({"a": (1, job_manifest(pod={"initContainers": [setup]}))}), task_id="fails")
    eventually(lambda: not leftovers(cluster, namespace))
