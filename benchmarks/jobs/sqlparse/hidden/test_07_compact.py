import pytest
import sqlparse
from sqlparse.exceptions import SQLParseError

COLUMN = "case when a then 1 when b then 2 else 3 end"


def test_case_stays_on_one_line():
    query = f"select {COLUMN} from t"
    assert sqlparse.format(query, reindent=True, compact=True) == f"select {COLUMN}\nfrom t"
    assert COLUMN not in sqlparse.format(query, reindent=True)


def test_bad_value():
    with pytest.raises(SQLParseError):
        sqlparse.format("select 1", reindent=True, compact="very")
