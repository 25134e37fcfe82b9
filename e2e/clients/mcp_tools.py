"""The official Python client of MCP, on `hearth mcp`. Its argument is the path of `hearth`."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def use(session):
    async def call(tool, fails=False, **arguments):
        result = await session.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return result.content[0].text

    async def ask(tool, **arguments):
        return json.loads(await call(tool, **arguments))

    assert "Sandboxes" in (await session.initialize()).instructions
    tools = {tool.name: tool for tool in (await session.list_tools()).tools}
    assert all(tool.description for tool in tools.values())
    assert set(tools["exec"].input_schema["required"]) == {"sandbox", "command"}

    assert await ask("list_images") == ["probe"]
    box = {"sandbox": (await ask("create_sandbox", image="probe", name="box"))["sandbox"]}
    await call("write_file", **box, path="src/job.py", content="print('é' * 2)")
    done = await ask("exec", sandbox="box", command="python3 job.py; exit 3", directory="src")
    assert done == {"exit_code": 3, "stdout": "éé\n", "stderr": ""}, done
    assert (await ask("list_files", **box, path="src"))["entries"][0]["name"] == "job.py"
    flood = (await ask("exec", **box, command="seq 100000"))["stdout"]
    assert flood.startswith("1\n") and flood.endswith("100000\n") and "bytes left out" in flood

    assert "timeout" in await call("exec", fails=True, **box, command="true", timeout=1)
    slow = await ask("exec", **box, command="sleep 600", wait_seconds=0)
    await call("kill", **box, command_id=slow["command_id"])
    assert (await ask("read_output", **box, command_id=slow["command_id"]))["exit_code"] == 143

    await call("checkpoint", **box, name="good")
    await call("exec", **box, command="rm -r src")
    assert "No such file" in await call("read_file", fails=True, **box, path="src/job.py")
    await call("rollback", **box, name="good")
    [child] = await ask("fork", **box)
    assert await call("read_file", sandbox=child["sandbox"], path="src/job.py") == "print('é' * 2)"
    assert (await call("browser_link", **box, port=8080)).startswith("https://127.")

    await call("terminate", **box)
    assert [it["sandbox"] for it in await ask("list_sandboxes")] == [child["sandbox"]]
    assert "out of reach" in await call("terminate", fails=True, sandbox="production")


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await use(session)


asyncio.run(main())
print("done")
