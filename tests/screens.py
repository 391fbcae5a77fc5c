"""Reading a running app's screen."""

import contextlib

from helpers import until
from pleat.frontends.tui.app import ChatApp


def text(app):
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips())


async def shows(app, *wanted):
    try:
        await until(lambda: all(each in text(app) for each in wanted), 10)
    except AssertionError:
        raise AssertionError(f"{wanted} is not on the screen:\n{text(app)}") from None


async def enter(pilot, line):
    pilot.app.chat.composer.put(line)
    await pilot.press("enter")


async def idle(pilot):
    await pilot.pause()
    await until(lambda: not pilot.app.session.busy)
    await until(lambda: not pilot.app.chat._stale and not pilot.app.chat._was_busy)


@contextlib.asynccontextmanager
async def chat(project, size=(80, 24), **options):
    app = ChatApp(project.config, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        await until(lambda: app.session.context.setup.model)
        yield app, pilot
