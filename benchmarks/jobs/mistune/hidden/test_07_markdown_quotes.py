import mistune
from mistune.renderers.markdown import MarkdownRenderer

render = mistune.create_markdown(renderer=MarkdownRenderer())


def test_paragraphs_stay_in_one_quote():
    assert render("> first\n>\n> second\n\nafter\n") == "> first\n> \n> second\n\nafter\n"


def test_nested_quote():
    assert render("> > first\n> >\n> > second\n") == "> > first\n> > \n> > second\n"
