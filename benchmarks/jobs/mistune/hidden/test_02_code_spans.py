import mistune
from mistune.renderers.markdown import MarkdownRenderer
from mistune.renderers.rst import RSTRenderer

SOURCE = "`a < b && c`\n"


def test_token_is_unescaped():
    paragraph = mistune.create_markdown(renderer=None)(SOURCE)[0]
    assert paragraph["children"][0]["raw"] == "a < b && c"


def test_text_renderers():
    assert mistune.create_markdown(renderer=MarkdownRenderer())(SOURCE) == SOURCE
    assert mistune.create_markdown(renderer=RSTRenderer())(SOURCE).strip() == "``a < b && c``"


def test_html_is_escaped_once():
    for escape in (True, False):
        assert mistune.create_markdown(escape=escape)(SOURCE) == "<p><code>a &lt; b &amp;&amp; c</code></p>\n"
