"""Starting on a minor version of the framework that agentfn has not been tested on."""

import inspect
import re

import agent_framework
import pytest
from agent_framework import FunctionTool

from agentfn import AgentfnError, Host, Settings, SetupError
from agentfn.targets import framework
from agentfn.targets.compatibility import require_compatible
from tests.support.hosts import ALICE


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(agent_framework, "__version__", "1.99.0")
    require_compatible.cache_clear()


def test_the_installed_framework_is_a_tested_one():
    assert framework.is_tested()


async def test_a_newer_minor_that_resumes_the_samples_is_accepted(untested):
    Host(settings=Settings.load({}))
    assert require_compatible.cache_info().currsize == 1


def test_a_minor_that_has_moved_a_private_name_is_refused_by_name(untested, monkeypatch):
    monkeypatch.delattr(FunctionTool, "_invoke_function")
    with pytest.raises(SetupError, match=r"1\.99\.0: it has no FunctionTool\._invoke_function.*==1\.26\.\*"):
        Host(settings=Settings.load({}))


def test_a_minor_that_cannot_load_a_stored_checkpoint_is_refused(untested, monkeypatch):
    monkeypatch.delattr("agent_framework._workflows._checkpoint.WorkflowCheckpoint")
    with pytest.raises(SetupError, match="resuming a stored checkpoint failed"):
        Host(settings=Settings.load({}))


def test_a_minor_that_no_longer_runs_a_stored_approval_is_refused(untested, monkeypatch):
    async def does_nothing(*_):
        return "skipped"

    monkeypatch.setattr(FunctionTool, "_invoke_function", does_nothing)
    with pytest.raises(SetupError, match="resuming a stored approval gave a wrong result"):
        Host(settings=Settings.load({}))


def test_every_private_name_that_is_used_is_checked():
    source = inspect.getsource(framework).partition("Invoke =")[2]
    used = set(re.findall(r"""(?<!self)(?<!agent_framework)(?<!_workflows)[."](_[a-z]\w+)""", source))
    checked = {name for names in framework.PRIVATE_NAMES.values() for name in names}
    assert used - checked == {"_wrapped_agent"}


def test_an_attribute_that_instances_no_longer_get_is_found(monkeypatch):
    monkeypatch.setattr(agent_framework.CachingSkillsSource, "__init__", lambda self: None)
    assert framework.missing_names() == ["CachingSkillsSource._cache_isolation_key_selector"]


async def test_a_client_that_has_moved_a_private_name_is_named_even_on_a_tested_core(instances, monkeypatch, caplog):
    monkeypatch.delattr("agent_framework_openai.RawOpenAIChatCompletionClient._parse_response_from_openai")
    assert framework.missing_names() == ["RawOpenAIChatCompletionClient._parse_response_from_openai"]
    with pytest.raises(AgentfnError):
        await (await instances.start()).run("a", "hello", caller=ALICE)
    assert "it has no _parse_response_from_openai" in caplog.text
