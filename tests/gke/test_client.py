import json

import google.auth._default

from airflow_keras_remote import Client

REAL_DEFAULT = google.auth._default.default


def test_a_client_reaches_gke_with_this_machines_credentials(
    google, extra, cluster, namespace, grant, tmp_path, monkeypatch
):
    (key := tmp_path / "key.json").write_text(json.dumps(google.connection_extra["keyfile_dict"]))
    # With a key file named, the search ends before it comes to any metadata server.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))
    monkeypatch.setattr("google.auth.default", REAL_DEFAULT)
    monkeypatch.chdir(tmp_path)
    grant(other := "tpu-runner@test-project.iam.gserviceaccount.com")
    client = Client(**extra, namespace=namespace, impersonation_chain=other)
    job = client.submit(str.encode, op_args=["a"], image=cluster.python_image, env=google.pod_env)
    assert client.load_result(job.result()) == b"a"
    assert client.load_result(client.rerun(job.name, op_args=["b"]).result()) == b"b"
    assert {request[3] for request in google.requests if "kubernetes" in request[0]} == {other}
