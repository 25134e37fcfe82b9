"""boto3 against a dev session of the probe. Its argument is a microVM that is not the session's."""

import sys

import boto3
import requests
from aws import ACCOUNT, REGION, Microvm, microvms, refused, spec, until

API, FOREIGN = microvms.meta.endpoint_url, sys.argv[1]

vm = Microvm("local", runHookPayload="hello", clientToken="once")
assert vm.host.startswith("http://127.0.0.1:"), vm.host
assert Microvm("local", runHookPayload="hello", clientToken="once").host == vm.host
run = ["run", {"microvmId": vm.id, "runHookPayload": "hello"}]
assert vm.eval("print('printed', flush=True)\nhooks") == [["ready", None], run]
assert microvms.get_microvm(**vm.which)["endpoint"] == vm.host

# Any image means the session's, and its clones share what the snapshot holds.
policy = {"maxIdleDurationSeconds": 60, "suspendedDurationSeconds": 0, "autoResumeEnabled": False}
twin = Microvm("probe", imageVersion="7.0", idlePolicy=policy)
assert twin.record["imageArn"] == vm.record["imageArn"] and "-local-" in vm.record["imageArn"]
assert twin.eval("hash('seeded')") == vm.eval("hash('seeded')")
assert {it["microvmId"] for it in microvms.list_microvms()["items"]} == {vm.id, twin.id}
microvms.terminate_microvm(**twin.which)
microvms.suspend_microvm(**vm.which)
vm.reaches("SUSPENDED")
assert vm.eval("[hook for hook, _ in hooks[2:]]") == ["suspend", "resume"]
microvms.run_microvm(imageIdentifier="local", runHookPayload="refuse")

image = microvms.get_microvm_image(imageIdentifier="local")
assert [it["name"] for it in microvms.list_microvm_images()["items"]] == [image["name"]]
which = {"imageIdentifier": "local", "imageVersion": image["latestActiveImageVersion"]}
assert microvms.get_microvm_image_version(**which)["resources"][0]["minimumMemoryInMiB"] == 512
assert microvms.list_tags(Resource=image["imageArn"])["Tags"] == {"team": "a"}
logs = boto3.client("logs")
until(lambda: logs.filter_log_events(logGroupName="any", filterPattern="printed")["events"])

connector = f"arn:aws:lambda:{REGION}:{ACCOUNT}:network-connector:private"
for expected, call, members in [
    (
        400,
        microvms.create_microvm_auth_token,
        vm.which | {"expirationInMinutes": 61, "allowedPorts": [{"port": 1}]},
    ),
    (404, microvms.terminate_microvm, {"microvmIdentifier": FOREIGN}),
    (403, microvms.create_microvm_image, spec("s3://a/b") | {"name": "other"}),
    (403, microvms.delete_microvm_image, {"imageIdentifier": "probe"}),
    (
        403,
        microvms.run_microvm,
        {"imageIdentifier": "local", "egressNetworkConnectors": [connector]},
    ),
]:
    assert refused(call, **members)[0] == expected, members
smuggled = requests.post(f"{API}/2025-09-09/microvms?imageIdentifier=probe", json={}).json()
assert smuggled["imageArn"] == image["imageArn"], smuggled
for path in ("/hearth/v1/logins", f"/2025-09-09/microvms/{vm.id}/%2e%2e%2f{FOREIGN}"):
    assert requests.get(API + path).status_code == 403, path
for url, headers, expected in [
    (f"{API}/2025-09-09/microvms", {"Host": "host.docker.internal:9100"}, 200),
    (f"{API}/2025-09-09/microvms", {"Host": "rebound.test:9100"}, 403),
    (f"{API}/2025-09-09/microvms", {"Origin": "http://localhost:3000"}, 403),
    (vm.url, {"Origin": "http://localhost:3000"}, 200),
    (vm.url, {"Origin": "https://page.test"}, 403),
    (vm.url, {"Origin": "null"}, 403),
    (vm.url, {"Host": "rebound.test"}, 403),
]:
    assert requests.get(url, headers=vm.headers | headers).status_code == expected, headers
assert requests.get(vm.url).text == "Request missing authentication"
print("done")
