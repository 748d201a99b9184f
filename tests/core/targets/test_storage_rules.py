"""The framework's parts that would keep a turn's data outside agentfn's store."""

import agent_framework as af
import pytest

from agentfn import Host, SetupError, Unavailable
from tests.support.hosts import ALICE


class PerCaller(af.SkillsSource):
    async def get_skills(self, context):
        return []


class OwnStore(af.AgentFileStore):
    write = read = delete = list_children = file_exists = create_directory = None


def vectors(**arguments):
    fields = [af.VectorStoreField("key", name="id", type_="str"), af.VectorStoreField("data", name="text", type_="str")]
    collection = af.InMemoryCollection(dict, definition=af.VectorStoreCollectionDefinition(fields), collection_name="c")
    return af.VectorCollectionContextProvider(collection, scope_filter=None, include_search_tool=False, **arguments)


REFUSED = {
    "memory on disk": (lambda at, _: af.FileMemoryProvider(af.FileSystemAgentFileStore(at)), r"host.files\(\)"),
    "memory in the process": (lambda *_: af.FileMemoryProvider(af.InMemoryAgentFileStore()), r"host.files\(\)"),
    "shared files": (lambda at, _: af.FileAccessProvider(af.FileSystemAgentFileStore(at)), "disable_write_tools"),
    "todo files": (lambda at, _: af.TodoProvider(store=af.TodoFileStore(at)), "Leave out store="),
    "topic files": (
        lambda at, _: af.MemoryContextProvider(store=af.MemoryFileStore(at, owner_state_key="owner")),
        "FileMemoryProvider",
    ),
    "history files": (lambda at, _: af.FileHistoryProvider(at), "Remove it"),
    "history vectors": (lambda *_: af.VectorStoreHistoryProvider(af.InMemoryStore(), application_id="a"), "Remove it"),
    "shared records": (lambda *_: vectors(), "include_upsert_tool=False"),
    "background agents": (lambda _, made: af.BackgroundAgentsProvider([made.agent(name="helper")]), "as_tool"),
    "one cache of skills": (
        lambda *_: af.SkillsProvider(af.AggregatingSkillsSource([af.CachingSkillsSource(PerCaller())])),
        "cache_isolation_key_selector",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_it_is_refused_with_its_fix_at_the_start_and_when_a_factory_makes_it_later(instances, tmp_path, case):
    make, fix = REFUSED[case]
    agent = instances.agent(name="inner", context_providers=[make(tmp_path / "files", instances)])
    for outer in (agent, instances.agent(tools=[agent.as_tool()])):
        with pytest.raises(SetupError, match=fix):
            Host().add_agent("a", outer)
    agents = iter([instances.agent(), agent])
    host = await instances.start(lambda: next(agents), per_turn=True)
    await host.run("a", "hello", caller=ALICE)
    with pytest.raises(Unavailable, match="not set up"):
        await host.run("a", "hello", caller=ALICE)
    assert len(instances.model.requests) == 1
    assert [path for path in (tmp_path / "files").rglob("*") if path.is_file()] == []


async def test_the_default_harness_agent_is_refused(instances):
    host = await instances.start(lambda: af.create_harness_agent(instances.client(), disable_web_search=True))
    with pytest.raises(SetupError, match=r"file_memory_store=host.files\(\)"):
        await host.probe("a")


async def test_an_agent_that_a_tool_makes_does_not_run(instances, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def research() -> str:
        """Ask a harness agent."""
        return (await af.create_harness_agent(instances.client(), disable_web_search=True).run("hello")).text

    host = await instances.start(instances.agent(tools=[research]))
    assert "Error" in (await host.run("a", "/call research", caller=ALICE)).text
    assert not (tmp_path / "agent-file-memory").exists()


def test_a_workflow_with_checkpoint_files_is_refused(instances, tmp_path):
    def workflow():
        storage = af.FileCheckpointStorage(tmp_path)
        return af.WorkflowBuilder(start_executor=instances.agent(name="step"), checkpoint_storage=storage).build()

    with pytest.raises(SetupError, match="Leave out checkpoint_storage="):
        Host().add_workflow("w", workflow)


async def test_what_callers_only_read_or_the_app_keeps_apart_itself_is_served(instances, tmp_path):
    (tmp_path / "manual.md").write_text("for everyone")
    folder = af.FileSystemAgentFileStore(tmp_path)
    keyed = af.CachingSkillsSource(PerCaller(), cache_isolation_key_selector=lambda context: context.session.session_id)
    providers = [
        af.FileAccessProvider(folder, disable_write_tools=True, disable_readonly_tool_approval=True),
        af.SkillsProvider.from_paths(tmp_path),
        af.SkillsProvider(keyed, source_id="keyed"),
        af.TodoProvider(),
        vectors(include_upsert_tool=False, include_delete_tool=False),
    ]
    host = await instances.start(instances.agent(context_providers=providers))
    turn = await host.run("a", '/call file_access_read {"file_name": "manual.md"}', caller=ALICE)
    assert turn.text == "results: for everyone"
    host.add_agent("own", instances.agent(context_providers=[af.FileAccessProvider(OwnStore())]))
