"""A host's and a worker's end of the codec, joined in one process."""

from collections import OrderedDict, deque

from hypothesis import strategies as st

from hutch._executors.handles import HostValues
from hutch._worker.values import WorkerValues, describe_error, rebuild_error


def carry(value, sender, receiver):
    return receiver.decode(bytearray().join(sender.encode(value)))


class Link:
    """`uses` records each use of an exposed object, as (label, arguments)."""

    def __init__(self):
        self.host = HostValues()
        self.worker = WorkerValues(self._use_object)
        self.uses = []

    def inward(self, value):
        return carry(value, self.host, self.worker)

    def outward(self, value):
        return carry(value, self.worker, self.host)

    def there_and_back(self, value):
        return self.outward(self.inward(value))

    def variable(self, value, name=None):
        return self.inward(self.host.as_variable(value, name))

    def declare(self, *types):
        return self.inward(self.host.declare(types))

    def _use_object(self, *request):
        try:
            result = self.host.use(*self.outward(request), self._through)
        except Exception as error:
            raise rebuild_error(self.inward(describe_error(error))) from None
        return self.inward(result)

    def _through(self, label, arguments, perform):
        self.uses.append((label, arguments))
        return perform()


def spelled(value):
    """Text that is equal only for values of equal types and contents. It takes NaN as equal to itself."""
    if type(value) in (set, frozenset):
        return f"{type(value).__name__}{sorted(map(spelled, value))}"
    if type(value) in (list, tuple, deque):
        return f"{type(value).__name__}({', '.join(map(spelled, value))})"
    if type(value) in (dict, OrderedDict):
        return f"{type(value).__name__}{spelled(list(value.items()))}"
    return repr(value)


_keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.datetimes(timezones=st.none() | st.timezones()),
)
plain_values = st.recursive(
    _keys
    | st.sets(_keys, max_size=4)
    | st.one_of(st.lists(kind, min_size=15, max_size=18) for kind in (st.integers(), st.floats(), st.text())),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(deque),
        st.dictionaries(_keys | st.tuples(_keys, _keys), inner),
        st.dictionaries(_keys, inner).map(OrderedDict),
    ),
    max_leaves=20,
)
