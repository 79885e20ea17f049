from airflow.sdk import Variable


def whisper(text):
    return text.lower()


def region():
    return Variable.get("region")
