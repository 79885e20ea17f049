"""The buttons on a task's page."""

from __future__ import annotations

from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import BaseOperatorLink, XCom

from airflow_keras_remote.google_cloud import console
from airflow_keras_remote.lifecycle.backend import Workload


class _Link(BaseOperatorLink):
    title: ClassVar[str]

    @property
    def name(self) -> str:
        return self.title

    @property
    def xcom_key(self) -> str:
        return f"link_{self.title.lower().replace(' ', '_')}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        # Airflow asks for every link as a task ends, and a request for each would add most of a second.
        shown = getattr(operator, "_links_shown", {})
        if self.title in shown or getattr(operator, "_resumed", None) is False:
            return str(shown.get(self.title, ""))
        return str(XCom.get_value(key=self.xcom_key, ti_key=ti_key) or "")

    def show(self, operator: Any, context: Any, url: str | None) -> None:
        """Airflow would store the link only as the task ends, and it is wanted while the task runs."""
        if url and operator._links_shown.get(self.title) != url:
            operator._links_shown = {**operator._links_shown, self.title: url}
            context["ti"].xcom_push(key=self.xcom_key, value=url)


class BuildLink(_Link):
    title = "Build"


class ImageLink(_Link):
    title = "Image"


class WorkloadLink(_Link):
    title = "Workload"


class LoggingLink(_Link):
    title = "Cloud Logging"


class OutputsLink(_Link):
    title = "Outputs"


JOB_LINKS = (ImageLink(), WorkloadLink(), LoggingLink(), OutputsLink())


def show_job_links(operator: Any, context: Any, workload: Workload) -> None:
    ImageLink().show(operator, context, console.image_url(workload.launch.image))
    WorkloadLink().show(operator, context, console.workload_url(workload))
    LoggingLink().show(
        operator, context, console.logging_url(workload.round.place, workload.job_name, workload.round.at)
    )
    OutputsLink().show(operator, context, console.folder_url(workload.output_uri))
