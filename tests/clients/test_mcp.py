"""The official MCP client, in both kinds of revision, with real servers over HTTP and stdio."""

import base64
import json
import logging

from harness.a2a_client import answer
from harness.mcp_client import REVISIONS, result_text
from harness.policy import key_of
from harness.sdk_case import SdkCase, for_each
from mcp import MCPError, types

INVALID_PARAMS = -32602
NOON_IN_TOKYO = {"source_timezone": "UTC", "time": "03:00", "target_timezone": "Asia/Tokyo"}


def accept(**content):
    async def elicit(context, params):
        return types.ElicitResult(action="accept", content=content)

    return elicit


class OverHttp(SdkCase):
    @for_each(revision=REVISIONS)
    def test_a_servers_own_endpoint_shows_it_as_it_is(self, revision):
        client = self.mcp(revision, "handbook")
        self.assertEqual(client.tool_names(), {"echo", "area", "book"})
        area = next(tool for tool in client.list_tools().tools if tool.name == "area")
        self.assertEqual(area.input_schema["required"], ["width", "depth"])
        self.assertEqual(area.output_schema["required"], ["square_metres"])
        result = client.call_tool("area", {"width": 2.5, "depth": 3})
        self.assertEqual(result.structured_content, {"square_metres": 7.5})
        self.expect_charges("handbook")

    @for_each(revision=REVISIONS)
    def test_prompts_and_resources(self, revision):
        client = self.mcp(revision)
        self.assertIn("handbook__summary", [p.name for p in client.list_prompts().prompts])
        prompt = client.get_prompt("handbook__summary", {"topic": "leave"})
        self.assertEqual(prompt.messages[0].content.text, "Summarise leave")
        self.assertIn("handbook://holidays", [r.uri for r in client.list_resources().resources])
        self.assertEqual(client.read_resource("handbook://holidays").contents[0].text, "25 days")

    @for_each(revision=REVISIONS)
    def test_a_modern_server_asks_the_user(self, revision):
        client = self.mcp(revision, elicitation_callback=accept(day="Tuesday"))
        self.assertEqual(result_text(client.call_tool("handbook__book")), "Booked for Tuesday")

    @for_each(revision=REVISIONS)
    def test_bad_arguments_and_unknown_tools_reach_no_server(self, revision):
        client = self.mcp(revision)
        result = client.call_tool("handbook__area", {"width": "wide", "depth": 3})
        self.assertTrue(result.is_error)
        self.assertIn("width", result_text(result))
        with self.assertRaises(MCPError) as raised:
            client.call_tool("handbook__volume")
        self.assertEqual(raised.exception.code, INVALID_PARAMS)
        self.expect_charges()

    @for_each(revision=REVISIONS)
    def test_a_refusal_has_the_gateways_code(self, revision):
        with self.assertRaises(MCPError) as raised:
            self.mcp(revision, key=key_of("broke")).call_tool("handbook__echo", {"text": "one"})
        self.assertEqual(raised.exception.code, -31402)
        self.assertIn("budget_exceeded", json.dumps(raised.exception.data))


class OverStdio(SdkCase):
    @for_each(revision=REVISIONS)
    def test_one_list_holds_every_servers_tools(self, revision):
        names = self.mcp(revision).tool_names()
        own = {name for name in names if "__" not in name}
        self.assertEqual(own, {"ask", "find_tools"})
        self.assertLessEqual({"handbook__echo", "everything__echo", "time__convert_time"}, names)
        self.assertEqual(sum(name.startswith("files__") for name in names), 14)
        self.assertNotIn("everything__get-env", names)

    @for_each(revision=REVISIONS)
    def test_each_server_answers(self, revision):
        client, path = self.mcp(revision), self.world.files / f"{self.key}.txt"
        client.call_tool("files__write_file", {"path": str(path), "content": "Å 東京"})
        self.assertEqual(path.read_text(encoding="utf-8"), "Å 東京")
        read = client.call_tool("files__read_text_file", {"path": str(path)})
        self.assertEqual(result_text(read), "Å 東京")
        total = client.call_tool("everything__get-sum", {"a": 20, "b": 22})
        self.assertIn("42", result_text(total))
        time = client.call_tool("time__convert_time", NOON_IN_TOKYO)
        self.assertIn("T12:00:00+09:00", result_text(time))
        self.expect_charges("files", "files", "everything", "time")

    @for_each(revision=REVISIONS)
    def test_pictures_structured_results_and_errors_pass(self, revision):
        client = self.mcp(revision, "everything")
        [image] = [b for b in client.call_tool("get-tiny-image").content if b.type == "image"]
        self.assertEqual(base64.b64decode(image.data)[:4], b"\x89PNG")
        weather = client.call_tool("get-structured-content", {"location": "Chicago"})
        self.assertEqual(weather.structured_content, json.loads(result_text(weather)))
        missing = {"path": str(self.world.files / "missing")}
        error = self.mcp(revision, "files").call_tool("read_text_file", missing)
        self.assertTrue(error.is_error)
        self.assertIn("ENOENT", result_text(error))

    @for_each(revision=REVISIONS)
    def test_progress_reaches_only_its_own_caller(self, revision):
        def start(steps):
            seen = []

            async def report(progress, total, message):
                seen.append((progress, total))

            arguments = {"duration": 0.3, "steps": steps}
            tool = "everything__trigger-long-running-operation"
            call = self.mcp(revision).start("call_tool", tool, arguments, progress_callback=report)
            return steps, seen, call

        for steps, seen, call in [start(2), start(3)]:
            self.assertFalse(call.result().is_error)
            self.assertEqual(seen, [(step + 1, steps) for step in range(steps)])

    @for_each(revision=REVISIONS)
    def test_a_legacy_server_asks_the_user(self, revision):
        client = self.mcp(revision, elicitation_callback=accept(name="Ada"))
        result = client.call_tool("everything__trigger-elicitation-request")
        self.assertIn("Name: Ada", result_text(result))

    @for_each(revision=REVISIONS)
    def test_a_legacy_server_asks_the_callers_model(self, revision):
        async def sample(context, params):
            text = params.messages[0].content.text.upper()
            content = types.TextContent(text=text)
            return types.CreateMessageResult(role="assistant", content=content, model="m")

        client = self.mcp(revision, sampling_callback=sample)
        result = client.call_tool("everything__trigger-sampling-request", {"prompt": "whisper"})
        self.assertIn("WHISPER", result_text(result))

    def test_openai_and_a2a_callers_reach_a_tool(self):
        text, _ = self.chat("time/convert_time", json.dumps(NOON_IN_TOKYO))
        self.assertIn("T12:00:00+09:00", text)
        events = self.a2a("1.0", "everything/get-sum").send({"a": 20, "b": 22})
        self.assertIn("42", answer(events))
        self.expect_charges("time", "everything")


class ToolSearch(SdkCase):
    def setUp(self):
        super().setUp()
        # The client warns of each use of call_tool by a caller whose list leaves it out.
        logging.getLogger("client").setLevel(logging.ERROR)

    @staticmethod
    def find(client, query, **options):
        return client.call_tool("find_tools", {"query": query} | options).structured_content[
            "tools"
        ]

    @for_each(revision=REVISIONS)
    def test_a_tool_is_found_by_meaning_and_then_called(self, revision):
        client = self.mcp(revision)
        tools = self.find(client, "what is 3 am UTC in Japan's time zone", limit=3)
        self.assertLessEqual(len(tools), 3)
        schemas = {tool["name"]: tool["inputSchema"] for tool in tools}
        self.assertEqual(set(schemas["time__convert_time"]["required"]), set(NOON_IN_TOKYO))
        call = {"name": "time__convert_time", "arguments": NOON_IN_TOKYO}
        self.assertIn("T12:00:00+09:00", result_text(client.call_tool("call_tool", call)))
        self.expect_charges("time")

    @for_each(revision=REVISIONS)
    def test_tool_search_lists_two_tools(self, revision):
        client = self.mcp(revision, key=key_of("searcher"))
        self.assertEqual(client.tool_names(), {"find_tools", "call_tool"})
        self.assertEqual(self.find(client, "add two numbers")[0]["name"], "everything__get-sum")

    @for_each(revision=REVISIONS)
    def test_an_allow_list_holds_on_lists_searches_and_calls(self, revision):
        client, path = self.mcp(revision, key=key_of("reader")), self.world.files / "forbidden.txt"
        found = [tool["name"] for tool in self.find(client, "write a text file")]
        self.assertIn("files__read_text_file", found)
        for name in [*found, *client.tool_names()]:
            self.assertRegex(name, "^(files__read_.*|time__.*|ask|find_tools)$")
        write = {"name": "files__write_file", "arguments": {"path": str(path), "content": "x"}}
        for call in [write, {"name": "call_tool", "arguments": write}]:
            try:
                refused = client.call_tool(**call).is_error
            except MCPError as error:
                refused = error.code in (INVALID_PARAMS, -31403)
            self.assertTrue(refused)
        self.assertFalse(path.exists())
