"""The main job through unmodified boto3 and requests, configured by the environment alone."""

import boto3
import requests
from aws import APPS, microvms, refused, spec, until, zip_of


def reaches(state):
    return until(lambda: microvms.get_microvm(**which), lambda it: it["state"] == state)


def token(minutes):
    made = microvms.create_microvm_auth_token(
        **which, expirationInMinutes=minutes, allowedPorts=[{"port": 8080}]
    )
    return made["authToken"]


def get(headers):
    return requests.get(f"https://{microvm['endpoint']}/", headers=headers, timeout=120)


counter = zip_of(APPS.parent.parent / "examples" / "counter")
boto3.client("s3").put_object(Bucket="code", Key="apps/counter+1.zip", Body=counter)

runtime_hooks = {}
for hook in ("run", "suspend", "resume", "terminate"):
    runtime_hooks |= {hook: "ENABLED", f"{hook}TimeoutInSeconds": 30}
created = microvms.create_microvm_image(
    name="counter",
    **spec("s3://code/apps/counter+1.zip"),
    hooks={"port": 9000, "microvmImageHooks": {"ready": "ENABLED"}, "microvmHooks": runtime_hooks},
)
assert (created["ResponseMetadata"]["HTTPStatusCode"], created["state"]) == (201, "CREATING")
arn = created["imageArn"]
image = until(
    lambda: microvms.get_microvm_image(imageIdentifier=arn), lambda it: it["state"] != "CREATING"
)
version = microvms.get_microvm_image_version(imageIdentifier=arn, imageVersion="1.0")
assert (image["state"], version["status"]) == ("CREATED", "ACTIVE"), version
assert image["latestActiveImageVersion"] == "1.0"

policy = {"maxIdleDurationSeconds": 60, "suspendedDurationSeconds": 600, "autoResumeEnabled": True}
microvm = microvms.run_microvm(imageIdentifier=arn, idlePolicy=policy, runHookPayload="tenant é")
which = {"microvmIdentifier": microvm["microvmId"]}
assert (microvm["state"], microvm["idlePolicy"]) == ("PENDING", policy)

short_lived, headers = token(1), token(60)
first = get(short_lived).json()
assert (first["owner"], first["count"], first["lines"], first["wakes"]) == ("tenant é", 1, 1, 0)
reaches("RUNNING")

others = [microvms.run_microvm(imageIdentifier=arn)["microvmId"] for _ in range(2)]
pages = microvms.get_paginator("list_microvms").paginate(
    imageIdentifier=arn, PaginationConfig={"PageSize": 2}
)
listed = [[item["microvmId"] for item in page["items"]] for page in pages]
assert listed == [others[::-1], [microvm["microvmId"]]], listed
for other in others:
    microvms.terminate_microvm(microvmIdentifier=other)

reaches("SUSPENDED")
expired = get(short_lived)
assert (expired.status_code, expired.headers["x-aws-proxy-error"]) == (403, "UNAUTHORIZED")
assert microvms.get_microvm(**which)["state"] == "SUSPENDED"
assert get(headers).json() == first | {"count": 2, "lines": 2, "wakes": 1}

microvms.suspend_microvm(**which)
reaches("SUSPENDED")
microvms.resume_microvm(**which)
reaches("RUNNING")
assert get(headers).json() == first | {"count": 3, "lines": 3, "wakes": 2}

microvms.terminate_microvm(**which)
assert reaches("TERMINATED")["stateReason"] == "Success."
gone = get(headers)
assert (gone.status_code, gone.headers["x-aws-proxy-error"]) == (502, "MICROVM_CONNECT_FAILED")
microvms.terminate_microvm(**which)

assert refused(microvms.suspend_microvm, **which)[:2] == (400, "ValidationException")
assert refused(microvms.run_microvm, imageIdentifier="nothing")[:2] == (
    404,
    "ResourceNotFoundException",
)
for service, operation, members, code in [
    ("lambda-microvms", "list_microvms", {}, "InvalidSignatureException"),
    ("s3", "put_object", {"Bucket": "code", "Key": "x", "Body": b"x"}, "SignatureDoesNotMatch"),
]:
    key = boto3.Session().get_credentials().access_key
    forger = boto3.client(service, aws_access_key_id=key, aws_secret_access_key="wrong")
    assert refused(getattr(forger, operation), **members)[:2] == (403, code)
stranger = boto3.client("lambda-microvms", aws_access_key_id="X", aws_secret_access_key="wrong")
assert refused(stranger.list_microvms)[:2] == (403, "UnrecognizedClientException")
print("done")
