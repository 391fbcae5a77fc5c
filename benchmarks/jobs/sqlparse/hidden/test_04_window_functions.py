import sqlparse
from sqlparse import sql


def test_named_window():
    call = sqlparse.parse("lag(price, 2) over recent")[0].tokens[0]
    assert isinstance(call, sql.Function)
    assert isinstance(call.tokens[-1], sql.Over)
    assert isinstance(call.get_window(), sql.Identifier)
    assert str(call.get_window()) == "recent"
    assert [str(argument) for argument in call.get_parameters()] == ["price", "2"]


def test_inline_window_with_alias():
    column = sqlparse.parse("sum(price) OVER (PARTITION BY shop) AS takings")[0].tokens[0]
    assert column.get_alias() == "takings"
    window = column.tokens[0].get_window()
    assert isinstance(window, sql.Parenthesis)
    assert str(window) == "(PARTITION BY shop)"
