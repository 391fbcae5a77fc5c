import sqlparse


def test_go_ends_a_statement():
    assert sqlparse.split("select 1\nGO\nselect 2") == ["select 1\nGO", "select 2"]
    assert sqlparse.split("select 1\nGO 12\nselect 2") == ["select 1\nGO 12", "select 2"]


def test_trigger_with_several_cases_stays_whole():
    trigger = (
        "CREATE TRIGGER restock AFTER INSERT ON sales BEGIN\n"
        "  UPDATE stock SET low = CASE WHEN n < 5 THEN 1 ELSE 0 END;\n"
        "  UPDATE stock SET gone = CASE WHEN n = 0 THEN 1 ELSE 0 END;\n"
        "END;"
    )
    assert sqlparse.split(trigger + "\nSELECT 9;") == [trigger, "SELECT 9;"]
