"""Holds each exchange that httpx makes with Hearth's own routes to the OpenAPI document."""

import json
import re
from pathlib import Path

import httpx
import yaml
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

DOCUMENT = yaml.safe_load((Path(__file__).parents[2] / "docs/openapi.yaml").read_text())
validate(DOCUMENT)
seen = set()


def resolved(node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = DOCUMENT["components"][section][name]
    return node


def hold(value, schema):
    Draft202012Validator({"components": DOCUMENT["components"], **schema}).validate(value)


def operation_of(request):
    route, method = request.url.path.removeprefix("/hearth/v1"), request.method.lower()
    for template, item in sorted(DOCUMENT["paths"].items(), key=lambda it: it[0].count("{")):
        if method in item and re.fullmatch(re.sub("{.*?}", "[^/]+", template), route):
            return item[method], item.get("parameters", []) + item[method].get("parameters", [])
    raise AssertionError(f"{method} {route} is not in the document")


class Checked(httpx.AsyncByteStream):
    """Holds each line of a stream to its schema."""

    def __init__(self, stream, schema):
        self.stream, self.schema, self.aclose = stream, schema, stream.aclose

    async def __aiter__(self):
        rest = b""
        async for piece in self.stream:
            *lines, rest = (rest + piece).split(b"\n")
            for line in lines:
                hold(json.loads(line), self.schema)
            yield piece


async def send(client, request, send=httpx.AsyncClient.send, **options):
    response = await send(client, request, **options)
    if not request.url.path.startswith("/hearth/v1/"):
        return response
    operation, parameters = operation_of(request)
    assert set(request.url.params) <= {resolved(it)["name"] for it in parameters}, request.url
    wanted = operation.get("requestBody", {}).get("content", {}).get("application/json")
    if wanted and response.is_success:
        hold(json.loads(request.content or "{}"), wanted["schema"])
    answers = operation["responses"]
    answer = resolved(answers[str(response.status_code) if response.is_success else "default"])
    kind = response.headers["content-type"]
    schema = answer["content"][kind].get("schema")
    if kind == "application/json":
        hold(json.loads(await response.aread()), schema)
    elif kind == "application/x-ndjson":
        response.stream = Checked(response.stream, schema)
    seen.add(operation["operationId"])
    return response


httpx.AsyncClient.send = send


def unseen():
    items = DOCUMENT["paths"].values()
    return {
        it["operationId"] for item in items for it in item.values() if "operationId" in it
    } - seen
