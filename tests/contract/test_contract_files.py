import pytest


@pytest.mark.parametrize("etl", [("postgresql", "oracle")], ids=" to ".join, indirect=True)
def test_a_value_that_oracle_cannot_hold_is_refused_with_its_file(etl):
    etl.file("drops/a.csv", 'Title\nid,note\n1,x\n2,""\n3,y\n')
    etl.config('[sources.drops]\npath = "drops"\n[tables.t]\nsource = "drops"\nfrom = "*"')
    assert "a.csv, counting from line 3: column note, row 2" in etl.run(expect=1).stderr
