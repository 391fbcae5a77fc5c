import sqlparse


def strip(text):
    return sqlparse.format(text, strip_comments=True)


def test_hints_stay():
    result = strip("select /*+ parallel(4) */ a from t /* slow */ where b")
    assert result.split() == ["select", "/*+", "parallel(4)", "*/", "a", "from", "t", "where", "b"]
    assert strip("select --+ ordered\na from t") == "select --+ ordered\na from t"


def test_space_after_a_comment_stays():
    assert strip("/* old */ delete from t") == " delete from t"
