"""Real builds, by buildah, behind the Cloud Build API."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from airflow_keras_remote import Image
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.errors import BuildError, ConfigurationError
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.spec.target import parse_target
from tests.images.kitchen import package
from tests.support.files import write_files
from tests.support.package_index import wheel_hash


@pytest.fixture
def log():
    return []


@pytest.fixture
def start(extra, log):
    """What one task does: it returns the cached image, or a build."""

    def start(requirements, **fields):
        builder = AirflowServices().builder(parse_target("test", {**extra, **fields}), log.append)
        return builder.build(builder.recipe(Image(requirements), "tpu", Project(Path(), Path()), 0))

    return start


def finish(build):
    while not isinstance(build, str) and not build.ended:
        time.sleep(min(build.poll(), 0.5))
    return build if isinstance(build, str) else build.finish()


def sources(google):
    return [name for name in google.objects() if name.endswith(".tar.gz")]


def test_five_tasks_on_a_cold_cache_share_one_build_and_the_next_makes_one_call(google, start, index, log, tmp_path):
    write_files(tmp_path, package("x", "x"))
    requirements = [index.option(), f"mine==1.0 --hash={wheel_hash('mine', '1.0')}", f"-e {tmp_path}/x"]
    google.fail("cloudbuild", "POST", "/builds", "lose_reply")
    with ThreadPoolExecutor(5) as tasks:
        (image,) = set(tasks.map(lambda _: finish(start(requirements)), range(5)))
    (build,) = google.builds
    assert image == f"{build['images'][0]}@{build['results']['images'][0]['digest']}"
    assert image.startswith(f"{google.repository}/keras-remote:tpu-")
    assert any("+ x==1.0" in line for line in log)
    assert not sources(google)

    google.requests.clear()
    assert start(requirements) == image
    assert [host for host, *_ in google.requests] == ["artifactregistry.googleapis.com"]


def test_a_permission_error_is_no_cache_miss(google, start):
    google.deny("artifactregistry.tags.get")
    with pytest.raises(ConfigurationError, match=r"artifactregistry\.tags\.get.*roles/artifactregistry\.reader"):
        start([])
    assert not google.builds


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent", "absent was not found in the package registry"),
        (f"mine==1.0 --hash=sha256:{'0' * 64}", "Hash mismatch"),
    ],
)
def test_a_bad_package_gives_the_installers_own_error(google, start, index, line, message):
    with pytest.raises(BuildError, match=rf"(?s)Cloud Build ended with FAILURE.*{message}"):
        finish(start([index.option(), line]))
    assert not sources(google)


def test_a_retry_adopts_the_build_and_a_kill_hands_it_to_those_who_wait(google, start, index, log):
    google.hold_builds = True
    first, retry = start([index.option()]), start([index.option()])
    assert first.handle["name"] == retry.handle["name"]
    while "The build is running." not in log:
        time.sleep(retry.poll() / 10)
    first.cancel()
    assert finish(retry) is None
    assert [build["status"] for build in google.builds] == ["CANCELLED"]
    assert not sources(google)
    start([index.option()]).cancel()
    assert len(google.builds) == 2


def test_the_connections_build_settings_reach_a_regional_build(google, start):
    google.hold_builds = True
    pool = "projects/test-project/locations/europe-west4/workerPools/private"
    settings = {"build_service_account": "builder@test-project.iam.gserviceaccount.com", "build_timeout": "1"}
    with pytest.raises(BuildError, match=r"ended with TIMEOUT.*Raise build_timeout"):
        finish(start([], build_worker_pool=pool, **settings))
    start([], location="us-east5-b", build_machine_type="e2-highcpu-8").cancel()
    pooled, zonal = sorted(google.builds, key=lambda build: build["name"])
    assert (pooled["options"]["pool"]["name"], pooled["timeout"]) == (pool, "1s")
    assert pooled["serviceAccount"] == f"projects/test-project/serviceAccounts/{settings['build_service_account']}"
    assert ("/us-east5/" in zonal["name"], zonal["options"]["machineType"]) == (True, "E2_HIGHCPU_8")


def test_a_refused_build_leaves_no_claim_to_wait_on(google, start):
    google.deny("cloudbuild.builds.create")
    with pytest.raises(ConfigurationError, match=r"roles/cloudbuild\.builds\.editor"):
        start([])
    assert not sources(google)
    google.allow_all()
    start([]).cancel()
    assert len(google.builds) == 1


def test_an_index_token_is_in_no_log_layer_or_source_and_rotating_it_keeps_the_image(
    google, cluster, start, index, log
):
    token = "s3cret-T0ken"
    image = finish(start([index.option(token), "mine"]))
    name, digest = image.split("/", 1)[1].partition(":")[0], image.partition("@")[2]
    with httpx.Client(base_url=f"http://{cluster.registry}/v2/{name}/", trust_env=False) as registry:
        kinds = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
        manifest = registry.get(f"manifests/{digest}", headers={"Accept": kinds}).json()
        config, layer = (
            registry.get(f"blobs/{blob['digest']}").content for blob in (manifest["config"], manifest["layers"][-1])
        )
    assert b"mine-1.0.dist-info" in gzip.decompress(layer)
    stored = [google.read(name) for name in google.objects()]
    assert token.encode() not in b"".join([config, gzip.decompress(layer), *stored])
    assert token not in f"{log}{json.dumps(google.builds)}{google.build_sources}"
    assert not google.secrets
    assert start([index.option("rotated-T0ken"), "mine"]) == image


def test_a_tag_in_artifact_registry_is_pinned_and_other_registries_are_not_asked(google, extra):
    services, target = AirflowServices(), parse_target("test", extra)
    assert services.pin(target, "quay.example/team/image:1") == "quay.example/team/image:1"
    assert not google.requests
    with pytest.raises(ConfigurationError, match=r"Artifact Registry has no .*/team/image:1"):
        services.pin(target, f"{google.repository}/team/image:1")


def test_a_damaged_or_forged_claim_leads_to_no_other_images_build(google, start, extra, log):
    google.hold_builds = True
    store = AirflowServices().store(parse_target("test", extra))
    other, first = start(["six"]), start([])
    records = store.at(first.handle["folder"])
    records.write("build", b"\xff not a name")
    assert start([]).handle == first.handle
    store.write(f"{first.handle['folder']}-stray/file", b"")
    records.write("claim", b"")
    second = start([])
    assert any("/claim is damaged" in line for line in log)
    store.write(f"{second.handle['folder']}/build", other.handle["name"].encode())
    builds = [other, first, second, start([])]
    assert len({build.handle["name"] for build in builds}) == 4
    for build in builds:
        build.cancel()
