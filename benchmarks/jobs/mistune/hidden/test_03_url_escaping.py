import mistune
from mistune.directives import FencedDirective, Image
from mistune.renderers.markdown import MarkdownRenderer

LINK = "[map](/find?x=1&y=2)\n"


def test_ampersand_stays_outside_html():
    assert mistune.escape_url("/a b?x=1&y=2") == "/a%20b?x=1&y=2"
    assert mistune.create_markdown(renderer=None)(LINK)[0]["children"][0]["attrs"]["url"] == "/find?x=1&y=2"
    assert mistune.create_markdown(renderer=MarkdownRenderer())(LINK) == LINK


def test_links_and_images():
    assert 'href="/find?x=1&amp;y=2"' in mistune.html(LINK)
    assert 'src="/find?x=1&amp;y=2"' in mistune.html("!" + LINK)


def test_image_directive():
    render = mistune.create_markdown(plugins=[FencedDirective([Image()])])
    html = render("```{image} /small?w=1&h=2\n:target: /large?w=3&h=4\n```\n")
    assert 'src="/small?w=1&amp;h=2"' in html
    assert 'href="/large?w=3&amp;h=4"' in html
