import mistune
from mistune.directives import Admonition, FencedDirective

LIST = "1. unplug\n2. open\n"
DIRECTIVE = ":::{warning}\nSharp edges\n:::\n"


def test_directive_ends_the_list():
    render = mistune.create_markdown(plugins=[FencedDirective([Admonition()], ":")])
    assert render(LIST + DIRECTIVE) == render(LIST) + render(DIRECTIVE)


def test_plain_text_without_the_plugin():
    assert ":::</li>" in mistune.create_markdown()(LIST + DIRECTIVE)
