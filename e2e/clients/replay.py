"""Replays requests that were recorded against AWS, and holds our answers to AWS's."""

import http.client
import json
import re
import socket
import ssl
import sys
from pathlib import Path

import boto3
import requests
from aws import ACCOUNT, APPS, REGION, microvms, until, zip_of
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

FOLDER = Path(sys.argv[1])
UNREAD = json.loads((FOLDER / "tiers.json").read_text())["cosmeticMembers"]
# What describes AWS's own hardware and host names, or is opaque, must be there and no more.
OUR_OWN = {"architecture", "chipset", "chipsetGeneration", "endpoint", "X-aws-proxy-auth"}
# The recordings hold these in another form than the requests that they answer.
REDACTED = {"SubnetIds", "SecurityGroupIds"}
PLACEHOLDERS = {"REGION": REGION, "ACCOUNT": r"\d{12}", "UUID": "[0-9a-f-]{36}"}


def compare(recorded, ours, at):
    name = at.rsplit(".", 1)[-1]
    if name in OUR_OWN or name in REDACTED or name.endswith("InBytes") or recorded == "TIMESTAMP":
        assert ours, f"{at} is missing"
    elif isinstance(recorded, dict):
        assert isinstance(ours, dict), f"{at}: {ours}"
        for member in recorded.keys() - UNREAD.keys():
            compare(recorded[member], ours.get(member), f"{at}.{member}")
    elif isinstance(recorded, list):
        # AWS builds once for each generation of its chips, and we once for this host.
        recorded = recorded[:1] if at == "list-builds.items" else recorded
        assert len(recorded) == len(ours), f"{at}: {ours}"
        for recorded_item, our_item in zip(recorded, ours, strict=True):
            compare(recorded_item, our_item, at)
    elif isinstance(recorded, str):
        pattern = re.escape(recorded)
        for placeholder, value in PLACEHOLDERS.items():
            pattern = pattern.replace(placeholder, value)
        assert re.fullmatch(pattern, str(ours)), f"{at}: {ours!r} is not {recorded!r}"
    else:
        assert recorded == ours, f"{at}: {ours!r} is not {recorded!r}"


def member(body, path):
    for name in path.split("."):
        body = body[int(name) if name.isdigit() else name]
    return body


def send(step, values):
    """Returns the status, the error's type and the body."""
    if "baseURL" not in step:
        body = json.dumps(step["body"]) if "body" in step else ""
        request = AWSRequest(step["method"], microvms.meta.endpoint_url + step["path"], data=body)
        SigV4Auth(boto3.Session().get_credentials(), "lambda", REGION).add_auth(request)
        answer = requests.request(step["method"], request.url, data=body, headers=request.headers)
        return answer.status_code, answer.headers.get("x-amzn-errortype"), answer.text
    host = step["baseURL"].removeprefix("https://")
    context, address = ssl.create_default_context(), host
    if host.endswith(".on.aws"):
        # A name of AWS's goes to our own proxy, whose certificate cannot be for it.
        context.check_hostname, address = False, values["endpointA"]
    connection = http.client.HTTPSConnection(host)
    connection.sock = context.wrap_socket(
        socket.create_connection((address, 443)), server_hostname=host
    )
    connection.request(step["method"], step["path"], headers=step.get("headers", {}))
    answer = connection.getresponse()
    return answer.status, None, answer.read().decode()


def replay(case, step, values):
    def fill(text):
        return re.sub(r"\$\{(\w+)\}", lambda match: fill(values[match[1]]), text)

    step = json.loads(fill(json.dumps(step)))
    wanted = step.get("until")
    status, error_type, text = until(
        lambda: send(step, values),
        lambda it: not wanted or member(json.loads(it[2]), wanted["path"]) == wanted["equals"],
    )
    fixture = FOLDER / "fixtures" / case / f"{step['name']}.json"
    meta = fixture.with_suffix(".meta.json")
    expected = step.get("expect", {}) | (json.loads(meta.read_text()) if meta.exists() else {})
    assert status == expected["status"], (status, text)
    assert error_type == expected.get("errorType"), (error_type, text)
    if "bodyMatch" in expected:
        compare(expected["bodyMatch"], json.loads(text), step["name"])
    if shape := expected.get("itemShape"):
        items = member(json.loads(text), shape["path"])
        assert items and all(sorted(item) == sorted(shape["required"]) for item in items), items
    if fixture.exists():
        recorded = fixture.read_text()
        if recorded.startswith("{"):
            compare(json.loads(recorded), json.loads(text), step["name"])
        else:
            assert text == recorded.strip(), text
    for name, path in step.get("capture", {}).items():
        values[name] = member(json.loads(text), path)


passed, hello = 0, zip_of(APPS.parent.parent / "examples" / "hello")
for file in sorted((FOLDER / "cases").glob("*.json")):
    case = json.loads(file.read_text())
    values = {"region": REGION, "account": ACCOUNT} | case.get("params", {})
    if uri := values.get("codeArtifactUri"):
        bucket, key = uri.removeprefix("s3://").split("/", 1)
        boto3.client("s3").put_object(Bucket=bucket, Key=key, Body=hello)
    for step in case["steps"]:
        print(case["id"], step["name"], file=sys.stderr)
        replay(case["id"], step, values)
        passed += 1
assert passed == 80, passed
print("done")
