import mistune


def test_heading_keeps_them():
    assert mistune.html("##  \u3000Title\u00a0 \n") == "<h2>\u3000Title\u00a0</h2>\n"


def test_list_item_keeps_its_first_line():
    html = mistune.html("- \u3000apples\n  pears\n")
    assert html.count("<li>") == 1
    assert "apples\npears</li>" in html
