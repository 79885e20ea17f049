from airflow.sdk import BaseHook


class Hook(BaseHook):
    pass


def slug(text):
    return text.replace(" ", "-")
