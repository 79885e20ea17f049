from importlib import resources


def triple(n):
    return 3 * n


def sextuple(n):
    from helper import double

    return double(triple(n))


def query():
    return resources.files("include").joinpath("sql/query.sql").read_text()


def written_in_include():
    return triple(4)
