"""Runs every DAG of the Airflow home in one process, and writes down how each task ended."""

import faulthandler
import json
import sys
from pathlib import Path

from airflow.dag_processing.dagbag import BundleDagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from pendulum import datetime

# A pool that hangs in an ordinary task has no time limit of its own.
faulthandler.dump_traceback_later(800, exit=True)
home, endings = Path(sys.argv[1]), {}
for file in sys.argv[2:]:
    bag = BundleDagBag(home / "dags" / file, bundle_path=home / "dags", bundle_name="dags-folder")
    assert not bag.import_errors, bag.import_errors
    for dag in bag.dags.values():
        run = dag.test(logical_date=datetime(2026, 1, 2), run_conf={"rate": 0.5})
        with create_session() as session:
            for ti in run.get_task_instances(session=session):
                where = {"dag_id": ti.dag_id, "task_id": ti.task_id, "map_index": ti.map_index}
                xcoms = {row.key: row.value for row in session.query(XComModel).filter_by(**where)}
                endings.setdefault(ti.task_id, {})[ti.map_index] = [ti.state, xcoms.get("return_value")]
(home / "endings.json").write_text(json.dumps(endings))
