import pytest
import sqlparse
from sqlparse import lexer, sql, tokens


@pytest.mark.parametrize("order", ["NULLS LAST", "ASC NULLS FIRST", "DESC NULLS LAST", "DESC"])
def test_one_token(order):
    assert list(lexer.tokenize(order)) == [(tokens.Keyword.Order, order)]


def test_order_inside_parentheses():
    inner = sqlparse.parse("(select * from t order by weight asc)")[0].tokens[0]
    column = [token for token in inner.tokens if isinstance(token, sql.Identifier)][-1]
    assert str(column) == "weight asc"
    assert column.get_ordering() == "ASC"
