"""BigQuery's streaming inserts, in one dataset. Unlike the real one, it forgets an insertId only when told to."""

import time

from tests.google_cloud.api import ApiError, Service

_TYPES = {"STRING": str, "TIMESTAMP": str, "FLOAT": (int, float), "INTEGER": int}
_TABLES = "/bigquery/v2/projects/([^/]+)/datasets/([^/]+)/tables"


class BigQuery(Service):
    dataset = "benchmarks"
    routes = (("POST", _TABLES, "create_table"), ("POST", f"{_TABLES}/([^/]+)/insertAll", "insert"))

    def __init__(self, google):
        super().__init__(google)
        self.schemas, self.rows, self.insert_ids = {}, {}, set()
        self._made_at = {}

    def create_table(self, request, project, dataset):
        self.require(request, "bigquery.tables.create", dataset, project)
        table = request.json()
        if dataset != self.dataset:
            raise ApiError(404, f"Not found: Dataset {project}:{dataset}")
        if (name := table["tableReference"]["tableId"]) in self.schemas:
            raise ApiError(409, f"Already Exists: Table {project}:{dataset}.{name}")
        self.schemas[name], self.rows[name] = {each["name"]: each["type"] for each in table["schema"]["fields"]}, []
        self._made_at[name] = time.monotonic()
        return table

    def insert(self, request, project, dataset, table):
        self.require(request, "bigquery.tables.updateData", table, project)
        too_new = table in self._made_at and time.monotonic() < self._made_at[table] + self.google.new_table_seconds
        if dataset != self.dataset or table not in self.schemas or too_new:
            raise ApiError(404, f"Not found: Table {project}:{dataset}.{table}")
        rows, schema = request.json()["rows"], self.schemas[table]
        for index, row in enumerate(rows):
            for name, value in row["json"].items():
                if name not in schema or not isinstance(value, _TYPES[schema[name]]):
                    return {"insertErrors": [{"index": index, "errors": [{"reason": "invalid", "location": name}]}]}
        self.rows[table] += [row["json"] for row in rows if row["insertId"] not in self.insert_ids]
        self.insert_ids |= {row["insertId"] for row in rows}
        return {}
