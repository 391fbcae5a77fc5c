from pydantic import Field

from pleat_tools.editing import writing
from pleat_tools.editing.replacing import edit
from pleat_tools.support import files
from pleat_tools.tool import Access, Env, Output, Tool


class EditFile(Tool):
    """Replace old_text, which must match exactly once, with new_text."""

    tool_name = "edit_file"
    about = "path"
    checks_access = True

    path: str
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False

    async def run(self, env: Env) -> Output:
        path = env.workspace.resolve(self.path)
        if not env.workspace.is_inside(path) or env.workspace.is_hidden(path):
            await env.allow(Access("read", str(path)))  # a failed match quotes the file
        old = files.load(path)
        text = files.as_utf8(old)
        writing.refuse_placeholders(self.old_text, text)
        new, line = edit(text, self.old_text, self.new_text, self.replace_all)
        known = env.workspace.seen.get(env.workspace.name(path)) in (None, files.digest(old))
        return await writing.change(env.workspace, env.allow, path, old, new, line, known)
