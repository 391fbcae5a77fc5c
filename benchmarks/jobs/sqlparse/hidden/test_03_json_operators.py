import pytest
import sqlparse
from sqlparse import lexer, tokens


@pytest.mark.parametrize("operator", ["->", "->>", "#>", "#>>", "@>", "<@"])
def test_one_token(operator):
    assert (tokens.Operator, operator) in list(lexer.tokenize(f"doc {operator} other"))


def test_reindent():
    result = sqlparse.format("select doc->'a', doc->>'b', id from t", reindent=True)
    assert result == "select doc->'a',\n       doc->>'b',\n       id\nfrom t"
