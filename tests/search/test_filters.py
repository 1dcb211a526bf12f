"""`where`, against a direct implementation of MongoDB's matching rules."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ntnindex as ntn
from ntnindex.errors import InputError
from ntnindex.search import rank
from tests.conftest import make_rotated_crop, make_scene

SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -3, 2**53 + 1, "", "1", "007", "a", "A", "é", "a\0b"]
VALUES = [
    *SCALARS,
    [],
    [1, "a"],
    ["a", 1.0],
    [None],
    [[1, "a"]],
    {"b": 1},
    [{"b": "a"}, {"b": 2.5}],
]
DOCUMENTS = [{}, *({"x": x, "y": VALUES[(5 * i) % len(VALUES)]} for i, x in enumerate(VALUES))]
COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def get_type(value):
    return float if type(value) is int else type(value)


def is_equal(first, second):
    if get_type(first) is not get_type(second):
        return False
    if isinstance(first, list):
        return len(first) == len(second) and all(map(is_equal, first, second))
    return first == second


def resolve_key(value, parts):
    if not parts:
        return [value, *value] if isinstance(value, list) else [value]
    items = value if isinstance(value, list) else [value]
    children = [item[parts[0]] for item in items if isinstance(item, dict) and parts[0] in item]
    return [result for child in children for result in resolve_key(child, parts[1:])]


def matches_condition(values, name, operand):
    if name in ("$ne", "$nin"):
        return not matches_condition(values, {"$ne": "$eq", "$nin": "$in"}[name], operand)
    if name == "$in":
        return any(matches_condition(values, "$eq", item) for item in operand)
    if name == "$eq":
        return any(is_equal(value, operand) for value in values or [None])
    if name == "$exists":
        return bool(values) == operand
    return any(get_type(v) is get_type(operand) and COMPARISONS[name](v, operand) for v in values)


def matches_filter(document, where):
    def matches_clause(key, value):
        if key in ("$and", "$or"):
            return {"$and": all, "$or": any}[key](matches_filter(document, w) for w in value)
        has_operators = isinstance(value, dict) and "b" not in value
        conditions = value.items() if has_operators else [("$eq", value)]
        return all(matches_condition(resolve_key(document, key.split(".")), *c) for c in conditions)

    return all(matches_clause(*clause) for clause in where.items())


value_strategy = st.sampled_from(VALUES)
conditions = st.one_of(
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), value_strategy, min_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(value_strategy), min_size=1),
    st.dictionaries(st.sampled_from(list(COMPARISONS)), st.sampled_from(SCALARS[1:]), min_size=1),
    st.dictionaries(st.just("$exists"), st.booleans(), min_size=1),
    value_strategy,
)
filters = st.recursive(
    st.dictionaries(st.sampled_from(["x", "y", "x.b", "absent"]), conditions, max_size=2),
    lambda children: st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(children, min_size=1, max_size=3), min_size=1
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    collection = ntn.Collection.create(tmp_path_factory.mktemp("filters"))
    collection.upsert("deleted", make_scene(0, (48, 48)), {"x": 1})
    collection.upsert_many(
        (str(i), make_scene(i, (48, 48)), {"x": "old"}) for i in range(len(DOCUMENTS))
    )
    for index, document in enumerate(DOCUMENTS):
        collection.set_metadata(str(index), document)
    collection.remove("deleted")
    return collection


@settings(max_examples=300)
@given(where=filters)
def test_where_matches_reference(collection, where):
    hits = collection.search(make_scene(0, (48, 48)), k=100, verify=0, where=where)
    expected = {str(i): d for i, d in enumerate(DOCUMENTS) if matches_filter(d, where)}
    assert {hit.name: hit.metadata for hit in hits} == expected


def test_where_keeps_scores_and_works_in_every_search_call(collection):
    query, where = make_scene(3, (48, 48)), {"x": {"$gte": 0}}
    names = {str(i) for i, document in enumerate(DOCUMENTS) if matches_filter(document, where)}
    expected = [hit for hit in collection.search(query, 100, verify=0) if hit.name in names]
    assert expected and collection.search(query, len(expected), verify=0, where=where) == expected
    assert next(collection.search_many([query], len(expected), verify=0, where=where)) == expected
    assert {hit.name for hit in collection.similar("4", where=where)} == names - {"4"}
    assert {hit.name for hit in next(collection.similar_many(["0"], where=where))} == names


def test_where_applies_before_shortlist_and_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr(rank, "_MIN_DEPTH", 2)
    collection = ntn.Collection.create(tmp_path / "index")
    collection.upsert_many((f"copy{i}", make_scene(0), {"rare": False}) for i in range(12))
    collection.upsert_many(
        [("view", make_rotated_crop(0), {"rare": True}), ("x", make_scene(1), {"rare": True})]
    )
    hits = collection.search(make_scene(0), k=3, verify=3, where={"rare": True})
    assert [(hit.name, hit.verified) for hit in hits] == [("view", True), ("x", False)]


def test_where_sees_each_commit_and_treats_sql_as_text(tmp_path):
    collection, key = ntn.Collection.create(tmp_path / "index"), "k') OR 1=1; --"
    collection.upsert_many([("a", make_scene(0), {key: "%"}), ("b", make_scene(1), {key: "x"})])
    where = {key: {"$in": ["%", *map(str, range(2000))]}}
    assert [hit.name for hit in collection.search(make_scene(0), where=where)] == ["a"]
    ntn.Collection.open(collection.path).set_metadata("b", {key: "1999"})
    assert [hit.name for hit in collection.search(make_scene(0), where=where)] == ["a", "b"]


def nest_filter(depth):
    return {"$and": [nest_filter(depth - 1)]} if depth else {"x": 1}


@pytest.mark.parametrize(
    "where, message",
    [
        ({"x": {"$regex": "a"}}, r"unknown operator '\$regex'"),
        ({"$nor": [{}]}, r"unknown operator '\$nor'"),
        ({"x": {"$gt": 1, "b": 2}}, "unknown operator 'b'"),
        ({"$or": []}, "non-empty list"),
        ({"$and": {"x": 1}}, "non-empty list"),
        ({"x": {"$in": "ab"}}, "needs a list"),
        ({"x": {"$gt": None}}, "a number or a string"),
        ({"x": {"$exists": "no"}}, "true or false"),
        ({"x": {1, 2}}, "got set"),
        ('{"x": 1}', "must be a dict"),
        (nest_filter(17), "16 levels"),
        (nest_filter(400), "levels deep"),
        ({"$or": [{"x": value} for value in range(257)]}, "256 conditions"),
        ({"x": {"$in": [0] * 2**21}}, "1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_where_rejects_invalid_filter(collection, where, message):
    with pytest.raises(InputError, match=message):
        collection.search_many([], where=where)


def test_where_accepts_maximum_depth(collection):
    query = make_scene(0, (48, 48))
    assert collection.search(query, where=nest_filter(16)) == collection.search(
        query, where={"x": 1}
    )
