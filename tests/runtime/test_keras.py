"""Real Keras and JAX, as local processes."""

import re

import pytest

from airflow_keras_remote import Image, load_result
from airflow_keras_remote.errors import UserCodeError
from airflow_keras_remote.runtime import current_job
from tests.conftest import ROOT


def test_a_tpu_shape_is_rehearsed_with_its_hosts_and_chips(local):
    def devices():
        import jax

        jax.distributed.initialize()
        return [jax.process_count(), jax.local_device_count(), jax.device_count(), jax.default_backend()]

    follower = local.submit(devices, accelerator="V6E-8")
    assert local.finish(follower) == [2, 4, 8, "cpu"]
    assert "a rehearsal on CPU devices" in local.text
    assert follower.ending.attempt.outcome.rehearsal


@pytest.mark.parametrize(("crash", "cause"), [(False, "ValueError: bad batch"), (True, "killed by SIGSEGV")])
def test_the_host_that_fails_is_blamed_and_not_the_one_waiting_in_a_collective(local, crash, cause):
    def train(crash):
        import ctypes
        import time

        import jax.numpy as jnp
        from jax.experimental import multihost_utils

        multihost_utils.process_allgather(jnp.ones(1))
        if current_job().host == 1:
            time.sleep(1)
            if crash:
                ctypes.string_at(0)
            raise ValueError("bad batch")
        multihost_utils.process_allgather(jnp.ones(1))

    with pytest.raises(UserCodeError, match=f"on host 1: .*{cause}"):
        local.run(train, crash, accelerator="v6e-8")


@pytest.mark.parametrize("asks", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_evicted_host_stops_at_once_or_at_the_sync_point_that_it_asks_for(local, asks):
    def train(asks):
        import os
        import signal
        import time

        from jax.experimental import multihost_utils

        job = current_job()
        for step in range(1000):
            if asks and multihost_utils.reached_preemption_sync_point(step):
                print("agreed to stop")
                return None
            if step == 2 and job.attempt == 1:
                multihost_utils.sync_global_devices("both are here")
                os.kill(os.getppid(), signal.SIGTERM)
            if step == 2 and job.attempt == 2:
                break
            if step == 200:
                print("ran on")
            time.sleep(0.05)
        return job.attempt

    follower = local.submit(train, asks, num_hosts=2)
    assert local.finish(follower) == 2
    printed = "".join(file.read_text() for file in local.shared.glob("jobs/*/attempts/1/logs/*/*"))
    assert ("agreed to stop" in printed, "ran on" in printed) == (asks, False)


@pytest.mark.slow
def test_an_older_orbax_saves_on_two_hosts(local, monkeypatch, tmp_path):
    pins = (ROOT / "constraints.txt").read_text()
    (tmp_path / "constraints.txt").write_text(re.sub(r"(?m)^orbax-checkpoint==.*", "", pins))
    monkeypatch.setenv("UV_CONSTRAINT", (tmp_path / "constraints.txt").as_uri())

    def save():
        import numpy as np
        import orbax.checkpoint as ocp

        with ocp.CheckpointManager(current_job().checkpoint_dir) as manager:
            manager.save(1, args=ocp.args.StandardSave({"w": np.ones(3)}))
            manager.wait_until_finished()
            return manager.restore(1, args=ocp.args.StandardRestore({"w": np.zeros(3)}))

    assert local.run(save, num_hosts=2, image=Image(["orbax-checkpoint==0.11.39"])) == {"w": [1, 1, 1]}


def test_progress_bars_collapse_and_a_history_comes_back_plain(local):
    def fit():
        import time

        import jax.numpy as jnp
        import keras
        import numpy as np

        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(0.004))
        history = model.fit(np.ones((2000, 1)), np.full((2000, 1), np.nan), batch_size=1, callbacks=[slow], verbose=1)
        small, large = jnp.array([1.5, jnp.inf], jnp.bfloat16), jnp.zeros(100_000)
        return {"history": history, "small": small, "scalar": np.float32(2), "large": large}

    result = local.run(fit)
    large = result.pop("large")
    assert result == {"history": {"loss": ["NaN"]}, "small": [1.5, "Infinity"], "scalar": 2}
    assert type(load_result(large)).__module__ == "numpy"
    assert load_result(large).shape == (100_000,)
    frames = [line for line in local.log if "/2000" in line]
    assert 2 <= len(frames) <= 30
    assert re.fullmatch(r"\[host 0\] 2000/2000 ━+ \d+s \d+ms/step - loss: nan\s*", frames[-1])


@pytest.mark.slow
def test_a_model_with_its_own_layer_loss_and_activation_reaches_the_next_function(local):
    def build():
        import keras

        class Scale(keras.layers.Layer):
            def call(self, inputs):
                return inputs * 3

        def shifted(x):
            return x + 1

        def my_loss(truth, guess):
            return keras.ops.abs(truth - guess)

        model = keras.Sequential(
            [keras.Input((1,)), Scale(), keras.layers.Dense(1, shifted, kernel_initializer="ones")]
        )
        model.compile("adam", my_loss)
        model.fit(keras.ops.ones((1, 1)), keras.ops.full((1, 1), 4), verbose=0)
        return model

    def predict(model):
        import numpy as np

        return model.predict(np.ones((1, 1)), verbose=0).round()

    assert local.run(predict, local.run(build), task_id="next") == [[4]]
