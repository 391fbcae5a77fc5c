import codecs

from pleat_tools.editing import notebooks, writing
from pleat_tools.support import files
from pleat_tools.support.text import plural
from pleat_tools.tool import Env, Output, Tool, ToolError


class WriteFile(Tool):
    """Create a file, or replace all of one."""

    tool_name = "write_file"
    about = "path"
    checks_access = True

    path: str
    content: str

    async def run(self, env: Env) -> Output:
        path = env.workspace.resolve(self.path)
        name = env.workspace.name(path)
        old = files.load(path) if path.exists() else None
        new = self.content.encode()
        if old:
            if env.workspace.seen.get(name) not in (None, files.digest(old)):
                raise ToolError(f"Refused: {name} has changed since you read it. Read it again first.")
            old_text = files.as_utf8(notebooks.render_if_notebook(path, old)).decode("utf-8-sig", "replace")
            if unseen := env.host.unseen_lines(old_text):
                raise ToolError(f"Refused: you have not seen {plural(unseen, 'line')} of {path}. Read it, or edit it.")
            if "\ufffd" in self.content and not files.is_utf8(files.as_utf8(old)):
                raise ToolError(
                    f"Refused: {name} is not UTF-8, and each \ufffd would replace a real character. Edit it."
                )
            if (notebook := notebooks.parse_notebook(path, old)) and not self.content.lstrip().startswith("{"):
                new = notebook.serialize(self.content)  # It is written as it was shown, cell by cell.
            new = _keep_bom_and_line_ends(files.as_utf8(old), new)
        return await writing.change(env.workspace, env.allow, path, old, new)


def _keep_bom_and_line_ends(old: bytes, new: bytes) -> bytes:
    """Return `new` with the BOM and the CRLF line ends that `old` has. The model sees neither, so cannot keep them."""
    if b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
    if old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
    return new
