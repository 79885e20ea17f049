"""Counts what went wrong in a chaos run, from the jobs' own diaries and from what Airflow and the cluster show."""

import collections
import json
import re

LINES = 15


def audit(run, jobs, shared, chaos):
    found = {name: [] for name in ("duplicate runs", "wrong verdicts", "lost results", "lost lines")}
    for name, job in jobs.items():
        diary = shared / f"{name}.diary"
        events = collections.Counter(tuple(line.split()) for line in diary.open()) if diary.exists() else {}
        launches = collections.defaultdict(list)
        for event, launch, _ in events:
            launches[event].append(launch)
        excuses = chaos.excuses[name]
        explained = 1 + sum(excuses.values()) + len(launches["failed"])
        if launches["overlapped"] or max(events.values(), default=0) > 1 or len(set(launches["began"])) > explained:
            found["duplicate runs"].append(name)

        state = run.task(job.task_id)["state"]
        if name in chaos.marked:
            # A worker that is just ending can write over a mark. Only an earned success will do then.
            if state == chaos.marked[name]:
                continue
        elif state != ("failed" if job.kind == "doomed" else "success"):
            found["wrong verdicts"].append(name)
        if state != "success":
            continue
        last = launches["began"][-1]
        if launches["finished"].count(last) != job.hosts:
            found["wrong verdicts"].append(name)
        if run.xcom(job.task_id) != f"{name} {last}":
            found["lost results"].append(name)
        shown = set(re.findall(rf"\[host (\d+)\] line (\d+) of {last}\b", run.log(job.task_id)))
        if len(shown) != job.hosts * LINES:
            found["lost lines"].append(name)
    return found


def held_slots(storage):
    """A slot is its last claim's, until that attempt is recorded as gone."""
    names, held = set(storage.names()), []
    for claim in {name.rpartition("/")[0]: name for name in storage.names("slots/")}.values():
        with storage.open(claim)[1] as file:
            holder = json.load(file)
        record = f"jobs/{holder['job']}/records/attempt-{holder['serial']}"
        if f"{record}.launch.json" in names and f"{record}.removed.json" not in names:
            held.append(holder["job"])
    return held
