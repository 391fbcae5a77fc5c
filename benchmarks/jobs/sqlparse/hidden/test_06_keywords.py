import pytest
import sqlparse
from sqlparse import lexer, tokens


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (["TRUNCATE"], tokens.Keyword.DDL),
        (["GRANT", "revoke"], tokens.Keyword.DCL),
        (["PRIMARY KEY", "primary \n key"], tokens.Keyword),
        (["EXTENSION", "qualify", "PIVOT", "UNPIVOT", "TABLESAMPLE"], tokens.Keyword),
        (["variant", "BIGNUMERIC"], tokens.Name.Builtin),
    ],
)
def test_token_types(words, kind):
    for word in words:
        assert list(lexer.tokenize(word)) == [(kind, word)]


def test_statement_type():
    assert sqlparse.parse("truncate table logs")[0].get_type() == "TRUNCATE"
