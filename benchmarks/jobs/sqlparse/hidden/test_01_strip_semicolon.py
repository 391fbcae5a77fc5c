import sqlparse


def test_closing_semicolons_go():
    text = "delete from a ;\nselect ';' from b;  select 3"
    assert sqlparse.split(text, strip_semicolon=True) == ["delete from a", "select ';' from b", "select 3"]


def test_off_by_default():
    assert sqlparse.split("select 1; select 2;") == ["select 1;", "select 2;"]
