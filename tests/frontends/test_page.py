"""A session as a web page."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from helpers import KEY, slash
from server import Step, call

HOSTILE = '</pre></details><script>document.title="run"</script><img src="x.png"> ![a](y.png) [b](javascript:alert(1))'
LOOK = """<iframe src="page.html" width="360" height="640"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const wasOpen = page.querySelectorAll("details[open]").length;
  page.querySelectorAll("details").forEach(each => each.open = true);
  const seen = {wasOpen, title: page.title, width: page.documentElement.scrollWidth,
    loaded: frames[0].performance.getEntriesByType("resource").length,
    plot: page.querySelector("polygon").getBoundingClientRect().width};
  document.body.textContent = "SEEN" + JSON.stringify(seen);
};</script>"""


async def export(project):
    project.put("a.txt", f"{HOSTILE}\n{KEY}\n")
    async with project.session() as session:
        steps = [call("read_file", path="a.txt"), call("write_file", path="<b>.txt", content=HOSTILE + "x" * 500)]
        await project.turn(session, *steps, *project.reads(3), say=f"Go {HOSTILE}")
        await slash(session, "/compact")
        project.server.steps = [Step(f"**Done** {HOSTILE}")]
        await session.send("More.")
        await slash(session, "/export page.html")
    return session, (project.root / "page.html").read_text()


async def test_outside_text_stays_text_and_nothing_is_fetched(project):
    session, exported = await export(project)
    for page in (exported, (await project.invoke("replay", session.id, "--html")).stdout):
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.append((tag, dict(attributes)))
        parser.feed(page)
        assert not {tag for tag, _ in tags} & {"script", "img", "link", "b"}
        assert {each["href"] for _, each in tags if "href" in each} == {"#Review", "#Context", "#Conversation"}
        assert [each["class"] for tag, each in tags if tag == "line"] == ["compaction"]
        assert "<strong>Done</strong>" in page
        assert "&lt;b&gt;.txt +1" in page
        assert KEY not in page


async def test_another_agents_recording_is_masked(project):
    message = {"type": "user", "uuid": "1", "sessionId": "s", "message": {"role": "user", "content": f"Use {KEY}."}}
    page = (await project.invoke("replay", project.put("other.jsonl", json.dumps(message) + "\n"), "--html")).stdout
    assert "Use " in page
    assert KEY not in page


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
async def test_a_real_browser_fits_it_on_a_phone(project, home):
    await export(project)
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={home}/browser", "--dump-dom"]
    command = ["chromium", *options, project.put("look.html", LOOK).as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    seen = json.loads(re.search(r"SEEN(\{.*\})", shown)[1].replace("&lt;", "<").replace("&gt;", ">"))
    assert seen["title"].startswith("Go </pre>")
    assert (seen["wasOpen"], seen["loaded"]) == (0, 0)
    assert 250 < seen["plot"] <= seen["width"] <= 360
