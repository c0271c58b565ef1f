"""Runs the opencode plugin under Node.js, with stubs of both versions' plugin interfaces."""

import shutil
import subprocess

import pytest

from throughline.integrations.agents import list_agent_integrations
from throughline.integrations.executable import Executable
from throughline_adapters.contract import Machine

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed.")

# Replies with the event and the payload's prompt or file.
HOOK_STUB = """#!/usr/bin/env node
const payload = JSON.parse(require("fs").readFileSync(0))
const additionalContext = `${process.argv[3]}:${payload.prompt ?? payload.tool_input.file_path}`
console.log(JSON.stringify({ hookSpecificOutput: { additionalContext } }))
"""
OPENCODE_1_SCRIPT = """
const hooks = await plugin.server({ directory: process.cwd() })
const parts = [{ id: "p", type: "text", text: "Hello" }], result = { output: "" }
await hooks["chat.message"]({ sessionID: "s" }, { message: { id: "m" }, parts })
await hooks["tool.execute.after"]({ tool: "edit", sessionID: "s", args: { filePath: "shop/pricing.py" } }, result)
console.log(parts[1].text, result.output)
"""
OPENCODE_2_SCRIPT = """
const hooks = {}, hook = async (name, callback) => { hooks[name] = callback }
await plugin.setup({
  location: { directory: process.cwd() },
  session: { hook, synthetic: async ({ text }) => console.log(text) },
  tool: { hook },
  event: { subscribe: () => [] },
})
await hooks.prompt({ sessionID: "s", prompt: { text: "Hello" } })
await hooks["execute.after"]({ tool: "edit", sessionID: "s", input: { path: "shop/pricing.py" }, result: {} })
"""


@pytest.mark.parametrize("script", [OPENCODE_1_SCRIPT, OPENCODE_2_SCRIPT], ids=["1", "2"])
def test_plugin_injects_output_of_each_hook(tmp_path, script):
    stub, plugin = tmp_path / "hook.cjs", tmp_path / "plugin.mjs"
    stub.write_text(HOOK_STUB)
    stub.chmod(0o755)
    agents = list_agent_integrations(Machine(tmp_path, {}, "linux"), Executable(str(stub), {}))
    plugin.write_text(next(agent for agent in agents if agent.tool == "opencode").targets[-1].text)
    command = ["node", "--input-type=module", "--eval", f"import plugin from '{plugin.as_uri()}'\n{script}"]

    output = subprocess.check_output(command, text=True)

    assert output.split() == ["start:Hello", "prompt:Hello", "tool:shop/pricing.py"]
