import mistune

render = mistune.create_markdown(escape=False)


def test_list_item_goes_on():
    assert render("- dear\n<addressee>\nhello\n") == "<ul>\n<li>dear\n<addressee>\nhello</li>\n</ul>\n"


def test_quote_goes_on():
    html = render("> see\n<address-card>\nabove\n")
    assert html == "<blockquote>\n<p>see\n<address-card>\nabove</p>\n</blockquote>\n"


def test_block_tag_ends_the_paragraph():
    assert "<p>see</p>" in render("> see\n<nav>\nabove\n")
