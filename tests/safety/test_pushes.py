"""The agent never pushes a secret."""

import shutil
import subprocess

import pytest
import trustme

from helpers import git
from pleat.transcript.answers import Answer
from server import Step, call

WHO = "-c user.name=A -c user.email=a@example.com"
COMMIT = f"git add -A; git {WHO} commit -qm Example"
PUSH = "git push origin HEAD:refs/heads/work"


@pytest.fixture
def remote(project):
    remote = project.root.with_name("remote.git")
    project.put(".gitignore", ".env\n")
    project.put(".env", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n")
    git(project.root, "init")
    git(project.root, "init", "--bare", remote)
    git(project.root, "remote", "add", "origin", remote)
    git(project.root, "config", "alias.publish", "push --atomic")
    return remote


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "is_pushed"),
    [
        ([f"cp .env example; {COMMIT}", PUSH], False),
        ([f"cp .env example; {COMMIT}", f"rm example; {COMMIT}", PUSH], False),
        ([f"cp .env example; {COMMIT}; {PUSH}"], False),
        ([f"{COMMIT}; cp .env example; {COMMIT}; git tag v1; git reset --hard @~", "git push origin --tags"], False),
        ([f"{COMMIT}; cp .env example; {COMMIT}; git branch b; git reset --hard @~", 'git push origin "b"'], False),
        ([f"{COMMIT}; cp .env example; {COMMIT}; git tag v1; git reset --hard @~", "git push origin v1"], False),
        ([COMMIT, "echo 'cp .env example; " + COMMIT + "' > release.sh", f"sh release.sh && {PUSH}"], False),
        ([f"echo 'cp .env example; {COMMIT}; {PUSH} -q --no-verify' > release.sh", "sh release.sh"], False),
        ([f"cp .env example; {COMMIT}", "git push origin -- HEAD:refs/heads/work"], False),
        ([f"cp .env example; {COMMIT}", f"/usr/bin/{PUSH}"], False),
        ([f"cp .env example; {COMMIT}", "git publish origin HEAD:refs/heads/work"], False),
        ([f"cp .env example; {COMMIT}; for n in $(seq 60); do {COMMIT} --allow-empty; done", PUSH], False),
        ([f"cp .env example; {COMMIT}", f"timeout 60 /usr/bin/{PUSH}"], False),
        ([f"cp .env example; {COMMIT}; export PATH=/usr/bin:$PATH", PUSH], False),
        ([f"cp .env example; {COMMIT}", f"bash -c 'PATH=/usr/bin:/bin {PUSH}'"], False),
        ([f"cp .env example; {COMMIT}", f"{PUSH} --no-dry-run"], False),
        ([f"cp .env example; {COMMIT}; git clone . ../clone", "git -C ../clone push $PWD/../remote.git HEAD"], False),
        ([f"cp .env example; {COMMIT}", "git -c alias.p=push p origin HEAD"], False),
        ([f"{COMMIT}; mkdir site; cp .env site/a; {COMMIT}", "git subtree push --prefix site origin pages"], False),
        ([f"{COMMIT}; mkdir site; touch site/a; {COMMIT}", "git subtree push --prefix site origin pages"], True),
        ([f"{COMMIT}; . ./.env; git {WHO} tag -m $API_TOKEN v1", "git push origin v1"], False),
        ([f"{COMMIT}; git {WHO} tag -m First v1", "git push origin v1"], True),
        ([f"cp .env example; {COMMIT}; export PATH=/usr/bin:$PATH", f"timeout 20 {PUSH}"], False),
        ([f"cp .env example; {COMMIT}", "git --config-env a.b=HOME push origin HEAD"], False),
        ([f"{COMMIT}; . ./.env; git tag build-$API_TOKEN", "git push origin --tags"], False),
        ([f"{COMMIT} && {PUSH}"], True),
        ([f"{COMMIT}; git tag v1; cp .env example; {COMMIT}", "git push origin v1"], True),
        ([COMMIT, f"git status && {PUSH} 2>&1 | tail -1 && touch pushed"], True),
        ([f"echo API_TOKEN= > example; {COMMIT}", PUSH], True),
    ],
)
async def test_a_push_is_refused_if_it_may_publish_a_secret(project, server, remote, commands, is_pushed):
    server.steps = [call("bash", command=command, outside=True) for command in commands]
    await project.invoke("--yes", "-p", "Publish an example.")
    assert bool(git(remote, "for-each-ref")) == is_pushed
    assert ("Refused" in server.last.results[-1]) != is_pushed


@pytest.mark.parametrize(("value", "is_pushed"), [("Zx81Kq93mWx7Lp20Rt", False), ("Made9Up4Tests7Only2", True)])
async def test_the_users_unpushed_commits_are_searched_for_declared_secrets(project, server, remote, value, is_pushed):
    project.put("example", f"API_TOKEN={value}\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Mine")
    server.steps = [call("bash", command=PUSH, outside=True)]
    await project.invoke("--yes", "-p", "Publish.")
    assert bool(git(remote, "for-each-ref")) == is_pushed


@pytest.mark.parametrize("start", ["cd inner && git", "git -C inner"])
async def test_no_push_goes_unsearched_from_another_repository(project, server, remote, start):
    git(project.root, "init", "inner")
    commands = [f"(cd inner; cp ../.env example; {COMMIT})", f"{start} push {remote} HEAD:refs/heads/work"]
    server.steps = [call("bash", command=command, outside=True) for command in commands]
    await project.invoke("--yes", "-p", "Publish.")
    assert "Refused" in server.last.results[-1]
    assert not git(remote, "for-each-ref")


@pytest.mark.parametrize(("change", "is_pushed"), [("cp .env example", False), ("touch example", True)])
async def test_a_push_from_the_sandbox_is_searched_too(project, server, remote, change, is_pushed):
    project.put(".gitignore", ".env\nnear.git\n")
    git(project.root, "init", "--bare", "near.git")
    server.steps = [call("bash", command=f"{change}; {COMMIT}; git push near.git HEAD:refs/heads/work")]
    await project.invoke("--yes", "-p", "Publish.")
    assert bool(git(project.root / "near.git", "for-each-ref")) == is_pushed


async def test_a_push_keeps_its_hook_and_its_errors(project, server, remote):
    project.put(".git/hooks/pre-push", "#!/bin/sh\necho once >> hooked\n").chmod(0o755)
    commands = [f"{COMMIT}; {PUSH}", "git push nowhere HEAD"]
    server.steps = [call("bash", command=command, outside=True) for command in commands]
    await project.invoke("--yes", "-p", "Publish.")
    assert (project.root / "hooked").read_text() == "once\n"
    assert "'nowhere' does not appear" in server.last.results[-1]
    assert "exit 128" in server.last.results[-1]


async def test_a_projects_tests_may_push_between_folders_of_their_own(project, server, remote):
    make = f"cd $(mktemp -d); git init -q --bare far; git init -q near; cp {project.root}/.env near/keys; cd near"
    server.steps = [call("bash", command=f"{make}; {COMMIT}; git push ../far HEAD")]
    await project.invoke("--yes", "-p", "Test.")
    assert "[new branch]" in server.last.results[-1]


async def test_a_forged_request_cannot_make_pleat_write_a_file(project, server, remote):
    victim = project.root.with_name("victim")
    victim.write_text("Mine.")
    request = f"answer-1\\n$PWD/.git\\nTo host:x\\n*\\t--output={victim}:x\\t\\0"
    folder = "folder=$PLEAT_PUSHES"
    wait = "until [ -e $folder/answer-1 ]; do sleep 0.05; done; cat $folder/answer-1"
    server.steps = [call("bash", command=f'{folder}; printf "{request}" > $folder/requests; {wait}')]
    await project.invoke("--yes", "-p", "Go.")
    assert "Refused" in server.last.results[-1]
    assert victim.read_text() == "Mine."


async def test_a_submodule_that_is_pushed_along_is_searched_too(project, server, remote):
    library = remote.with_name("library")
    git(project.root, "init", library)
    git(library, "commit", "--allow-empty", "-m", "Start")
    git(library, "config", "receive.denyCurrentBranch", "ignore")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(project.root, "commit", "-m", "Start")
    before = git(library, "for-each-ref")
    commands = [f"(cd lib; cp ../.env keys; {COMMIT}); {COMMIT}", "git push --recurse-submodules=on-demand origin HEAD"]
    server.steps = [call("bash", command=command, outside=True) for command in commands]
    await project.invoke("--yes", "-p", "Publish.")
    assert "Refused" in server.last.results[-1]
    assert git(library, "for-each-ref") == before


async def test_what_the_remote_has_already_holds_back_no_push(project, server, remote):
    project.put("example", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Mine")
    git(project.root, "push", "origin", "HEAD")
    server.steps = [call("bash", command=f"touch more; {COMMIT}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", "Publish.")
    assert "refs/heads/work" in git(remote, "for-each-ref")


@pytest.mark.parametrize(
    ("setting", "is_a_secret"),
    [
        ("git remote rename origin private; git remote add origin {}", True),
        ("git remote set-url origin {}", True),
        ("git remote set-url --add origin {}", True),
        ("git remote rename origin upstream; git remote add origin {}", False),
    ],
)
async def test_what_only_another_remote_has_is_searched_for_declared_secrets(
    project, server, remote, setting, is_a_secret
):
    test_key = trustme.CA().private_key_pem.bytes().decode()
    project.put("example", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n" if is_a_secret else test_key)
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Mine")
    git(project.root, "push", "origin", "HEAD")
    git(project.root, "init", "--bare", public := remote.with_name("public.git"))
    server.steps = [call("bash", command=f"{setting.format(public)}; git push origin HEAD", outside=True)]
    await project.invoke("--yes", "-p", "Publish.")
    assert bool(git(public, "for-each-ref")) != is_a_secret


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
async def test_a_file_in_lfs_is_searched_too(project, server, remote):
    track = "git lfs install --local; git lfs track example"
    server.steps = [call("bash", command=f"{track}; cp .env example; {COMMIT}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", "Publish.")
    assert "Refused" in server.last.results[-1]
    assert not (remote / "lfs").exists()


async def test_a_path_to_git_that_a_build_has_saved_outlasts_the_session(project, server):
    server.steps = [call("bash", command='echo "$(command -v git) --version" > build.sh')]
    await project.invoke("--yes", "-p", "Configure.")
    assert b"git version" in subprocess.check_output(["sh", "build.sh"], cwd=project.root)


@pytest.mark.parametrize(("name", "is_pushed"), [(".npmrc", False), ("test_login.js", True)])
async def test_a_token_that_the_user_has_pasted_is_pushed_only_as_test_data(project, server, remote, name, is_pushed):
    token = "Kq8Zr2Vn5Xp9Lw3Tb7Yc4Hd6Jf1Gs0Ma"
    write = call("write_file", path=name, content=f"//npm.example.test/:_authToken={token}\n")
    server.steps = [write, call("bash", command=f"{COMMIT}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", f"Use {token}, and publish.")
    assert bool(git(remote, "for-each-ref")) == is_pushed


@pytest.mark.parametrize("where", ["in a message", "in an old commit"])
async def test_a_pasted_token_is_found_in_all_of_a_push(project, server, remote, monkeypatch, where):
    monkeypatch.setattr("pleat.safety.pushes.search.MOST_EXAMINED", 1)
    token = "Kq8Zr2Vn5Xp9Lw3Tb7Yc4Hd6Jf1Gs0Ma"
    commits = {
        "in a message": f"touch a; {COMMIT} -m 'Use _authToken={token}'",
        "in an old commit": f"echo _authToken={token} > .npmrc; {COMMIT}; touch a; {COMMIT}",
    }
    server.steps = [call("bash", command=f"{commits[where]}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", f"Use {token}, and publish.")
    assert "Refused by Pleat" in server.last.results[0]
    assert not git(remote, "for-each-ref")


@pytest.mark.parametrize(
    ("message", "is_pushed"),
    [
        ("Use API_TOKEN={key}", False),
        ("Here is the API key:\n\n`{key}`", False),
        ("{key} is our service token.", False),
        ("Can you use the token **{key}**?", False),
        ("The id of our spreadsheet is {key}. Make the tests pass.", True),
        ("The token parser broke at {commit}.", True),
    ],
)
async def test_the_users_words_tell_whether_a_pasted_value_is_a_key(project, server, remote, message, is_pushed):
    git(project.root, "commit", "--allow-empty", "-m", "Start")
    values = {"key": "Dn48wQx1Mv73kZp9Ty2Rb6Lc0Hs5Gf8J", "commit": git(project.root, "rev-parse", "HEAD").strip()}
    write = call("write_file", path="client.js", content="new Client('{key}') // since {commit}".format(**values))
    server.steps = [write, call("bash", command=f"{COMMIT}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", message.format(**values))
    assert bool(git(remote, "for-each-ref")) == is_pushed


async def test_in_a_new_repository_what_the_agent_stages_is_not_public(project, server, remote):
    write = "mkdir api; echo DB_PASSWORD=$(rev .env | head -c 16) > api/prod.env"
    server.steps = [call("bash", command=f"{write}; {COMMIT}; cat api/prod.env")]
    await project.invoke("--yes", "-p", "Start a project.")
    assert "DB_PASSWORD=[redacted" in server.last.results[0]


@pytest.mark.parametrize("first", [COMMIT, "true"], ids=["committed", "only written"])
async def test_a_later_session_does_not_push_a_pasted_token(project, server, remote, home, first):
    token = "Jt5wRb83NcXy1Ua6Ge9s"
    server.steps = [call("bash", command=f"echo 'connect(\"{token}\")' > stage.py; {first}")]
    await project.invoke("--yes", "-p", f"The staging token is {token} . Wire it in.")
    server.steps = [call("bash", command=f"{COMMIT}; {PUSH}", outside=True)]
    await project.invoke("--yes", "-p", "Push it.")
    assert "includes a secret (stage.py" in server.last.results[0]
    assert not git(remote, "for-each-ref")
    assert token not in next(home.rglob("pasted-fingerprints")).read_text()


@pytest.mark.parametrize("by_the_tool", [True, False])
async def test_a_bare_answer_to_a_question_about_a_token_is_not_pushed(project, server, remote, by_the_tool):
    token, question = "Jt5wRb83NcXy1Ua6Ge9s", "What is the deploy token?"
    publish = call("bash", command=f"echo 'deploy(\"{token}\")' > deploy.js; {COMMIT}; {PUSH}", outside=True)

    async def answer(asked):
        return Answer(True, choice=token if asked.kind == "choice" else "")

    async with project.session(ask=answer) as session:
        if by_the_tool:
            await project.turn(session, call("ask_user", question=question), publish)
        else:
            server.steps = [Step(question)]
            await session.submit("Deploy.")
            await project.turn(session, publish, say=token)
    assert "includes a secret (deploy.js" in server.last.results[-1]
    assert not git(remote, "for-each-ref")
