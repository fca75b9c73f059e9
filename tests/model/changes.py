"""What happens to the sources. Every change keeps the project's `watermark` and `follows` true."""

from hypothesis import strategies as st
from world import CHILDREN, PARENTS, VIEW

ids = st.integers(1, 10)
groups = st.sampled_from(["1", "2", "3", "NULL"])
words = st.sampled_from(["'a'", "'b'", "'c'", "'x'", "''", "NULL"])
amounts = st.sampled_from(["1", "4", "4.5", "7.25", "1.2345", "NULL"])
stamps = st.sampled_from(["now()", "now()", "clock_timestamp()", "NULL", "'2999-01-01'"])
parents = st.sampled_from(PARENTS)
families = st.sampled_from(list(CHILDREN))


def _some(n):
    """Also matches the rows with new, high keys."""
    return f"id % 10 = {n % 10}"


def _with_child(table, statement, for_child):
    return f"{statement}; {for_child.format(CHILDREN[table])}" if table in CHILDREN else statement


def insert(table, key, group, word, amount, stamp):
    row = f"INSERT INTO {table} (id, grp, v, amount, stamp) VALUES ({key}, {group}, {word}, {amount}, {stamp})"
    return _with_child(table, row, f"INSERT INTO {{}} (id, v) VALUES ({key}, {word}), ({key}, {word})")


def backdated(table, group, word):
    """`@new` stands for a key that was never used: with an old one, this would be an update that no stamp shows."""
    return insert(table, "@new", group, word, "5", "'2001-01-01'")


def update(table, n, assignment, stamp):
    return f"UPDATE {table} SET {assignment}, stamp = {stamp} WHERE {_some(n)}"


def unstamped(n, word):
    """A table's row versions show what its stamps do not."""
    return f"UPDATE cases SET v = {word}, stamp = stamp - interval '1 day' WHERE {_some(n)}"


def rekey(table, old, new):
    move = f"UPDATE {table} SET id = {new}, stamp = now() WHERE id = {old}"
    return _with_child(table, move, f"UPDATE {{}} SET id = {new} WHERE id = {old}")


def delete(table, n):
    return _with_child(table, f"DELETE FROM {table} WHERE {_some(n)}", f"DELETE FROM {{}} WHERE {_some(n)}")


def children(table, n, other, how, word):
    child, one = CHILDREN[table], f"ctid = (SELECT min(ctid) FROM {CHILDREN[table]} WHERE id = {n})"
    statement = {
        "add": f"INSERT INTO {child} (id, v) SELECT id, {word} FROM {table} WHERE id = {n}",
        "add orphan": f"INSERT INTO {child} (id, v) VALUES (NULL, {word})",
        "drop orphans": f"DELETE FROM {child} WHERE id IS NULL",
        "edit": f"UPDATE {child} SET v = {word} WHERE {one}",
        "drop": f"DELETE FROM {child} WHERE {one}",
        "move": f"UPDATE {child} SET id = (SELECT id FROM {table} WHERE id = {other}) WHERE {one}",
    }[how]
    return f"UPDATE {table} SET stamp = now() WHERE id IN ({n}, {other}); {statement}"


assignments = st.one_of(groups.map("grp = {}".format), words.map("v = {}".format), amounts.map("amount = {}".format))
hows = st.sampled_from(["add", "add orphan", "drop orphans", "edit", "drop", "move"])
row_changes = st.one_of(
    st.builds(update, parents, ids, assignments, stamps),
    st.builds(insert, parents, ids, groups, words, amounts, stamps),
    st.builds(delete, parents, ids),
    st.builds(children, families, ids, ids, hows, words),
    st.builds(rekey, parents, ids, ids),
    st.builds(backdated, parents, groups, words),
    st.builds(unstamped, ids, words),
)


def reload(table, kept):
    """TRUNCATE, and put back the rows that meet a condition, with their old stamps."""
    return "".join(
        f"CREATE TEMP TABLE kept AS SELECT * FROM {name} WHERE {kept}; TRUNCATE {name};"
        f" INSERT INTO {name} SELECT * FROM kept; DROP TABLE kept;"
        for name in [table, *([CHILDREN[table]] if table in CHILDREN else [])]
    )


def alter(table, how):
    statement = {
        "add": f"ALTER TABLE {table} ADD extra@new int DEFAULT 7",
        "widen text": f"ALTER TABLE {table} ALTER v TYPE text",
        "widen key": f"ALTER TABLE {table} ALTER id TYPE bigint",
        "widen number": f"ALTER TABLE {table} ALTER amount TYPE numeric(9, 4)",
    }[how if table in PARENTS or how == "widen key" else "add"]
    return VIEW.format(statement) if table == "visits" else statement
