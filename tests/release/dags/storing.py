"""The DAGs that write a release's stored files, and those that pick the files up."""

import functools
from datetime import timedelta

from airflow.sdk import DAG, task

from airflow_keras_remote import Benchmark, Gate, Image
from airflow_keras_remote.operators import StreamLogsOperator, SubmitAcceleratorJobOperator
from airflow_keras_remote.runtime import current_job

OPTIONS = {"image": Image(["scikit-learn"]), "retry_delay": timedelta(0)}


def fit(fail_in_epoch=None):
    import keras
    import numpy as np

    from airflow_keras_remote.runtime.callbacks import Checkpoint

    def begin(epoch, logs):
        print(f"Beginning epoch {epoch}")
        if epoch == fail_in_epoch:
            raise RuntimeError("The fit was cut short.")

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    # Adam, because its steps depend on its own saved state too.
    model.compile(keras.optimizers.Adam(0.1), "mse")
    inputs = np.arange(4.0).reshape(4, 1)
    callbacks = [Checkpoint(every="epoch"), keras.callbacks.LambdaCallback(on_epoch_begin=begin)]
    return model.fit(inputs, 2 * inputs, batch_size=2, epochs=4, shuffle=False, verbose=0, callbacks=callbacks)


def train():
    print(f"This is attempt {current_job().attempt}.")
    if current_job().attempt == 1:
        raise RuntimeError("The first attempt fails.")
    import keras

    class Triple(keras.layers.Layer):
        def call(self, inputs):
            return inputs * 3

    model = keras.Sequential([keras.Input((1,)), Triple(), keras.layers.Dense(1)])
    model.set_weights([keras.ops.full((1, 1), 2), keras.ops.ones(1)])
    (current_job().output_dir / "notes.txt").write_text("trained")
    return {"loss": 0.25, "labels": {"cat", "dog"}, "steps": ["a step of the fit"] * 3000, "model": model}


@functools.cache
def double(number):
    return 2 * number


def flaky(number):
    if current_job().attempt == 1:
        raise RuntimeError("The first attempt fails.")
    return double(number)


def measure(seconds):
    current_job().log_metrics({"time": float(seconds)})
    current_job().log_metrics({"time": 10 * float(seconds)}, dimensions={"model": "large"})


with DAG("store", default_args=OPTIONS):
    task.keras_remote(train, retries=1)()
    task.keras_remote(fit, task_id="whole_fit")()

with DAG("store_failures", default_args=OPTIONS):
    task.keras_remote(fit, task_id="cut_fit")(fail_in_epoch=2)
    submit = SubmitAcceleratorJobOperator(task_id="submit", python_callable=flaky, op_args=[21])
    StreamLogsOperator(task_id="stream_logs", job=submit.output)

with DAG("nightly", default_args=OPTIONS):
    Benchmark(
        "speed",
        python_callable=measure,
        op_kwargs={"seconds": "{{ dag_run.conf.seconds }}"},
        sweep={"env.FLAGS": {"fast": "--fast"}},
        gate=Gate("time", better="lower", min_history=2),
    )

with DAG("follow", default_args=OPTIONS, render_template_as_native_obj=True):
    # For a job that has failed, the first try raises that failure and the second launches it again.
    StreamLogsOperator(task_id="follow", job="{{ dag_run.conf.job }}", retries=1)

with DAG("resume", default_args=OPTIONS):
    task.keras_remote(fit, checkpoint_dir="{{ dag_run.conf.checkpoints }}")()
