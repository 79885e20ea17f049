"""What a power cut, a bad disk or a job can make of a stored file."""

import copy
import json

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

quick = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

_ODD = [-1, 0, 2**64, 10**400, 1e308, float("nan"), float("inf"), "nan", "", "..", "/x", "\0", "\ud800", "x" * 300]
_VALUES = st.recursive(
    st.sampled_from([None, True, *_ODD]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "format"]), inner, max_size=2),
    max_leaves=3,
)


def _paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _paths(value[key], (*path, key))


def _with(document, path, value):
    holder = parent = [copy.deepcopy(document)]
    *above, last = (0, *path)
    for key in above:
        parent = parent[key]
    parent[last] = value
    return json.dumps(holder[0]).encode()


def damaged(original):
    """Any bytes, the file cut short or zeroed, or its JSON with one value of another kind."""
    options = [
        st.binary(max_size=40),
        st.sampled_from([b"", b"[" * 100_000, b"9" * 5000, bytes(len(original))]),
        st.integers(0, max(len(original) - 1, 0)).map(lambda size: original[:size]),
    ]
    if not original.startswith(b"{"):
        return st.one_of(options)
    document = json.loads(original)
    changed = st.builds(_with, st.just(document), st.sampled_from(list(_paths(document))), _VALUES)
    return st.booleans().flatmap(lambda keeps_json: changed if keeps_json else st.one_of(options))
