"""The operations beyond the main job, and the side services, through boto3 and the AWS CLI."""

import base64
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import requests
from aws import (
    ACCOUNT,
    APPS,
    ROLE,
    Microvm,
    built,
    managed,
    microvms,
    refused,
    spec,
    until,
    upload,
    zip_of,
)
from botocore.config import Config

s3, iam, logs = (boto3.client(name) for name in ("s3", "iam", "logs"))
core = boto3.client("lambda-core")
unchecked = boto3.client("lambda-microvms", config=Config(parameter_validation=False))
INVALID = (400, "ValidationException")


def aws(line):
    command = [Path(sys.executable).with_name("aws"), *line.split()]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout or "{}")


def side_services():
    assert aws("sts get-caller-identity")["Account"] == ACCOUNT
    assert refused(iam.get_role, RoleName="app")[:2] == (404, "NoSuchEntity")
    policy = {"Statement": [{"Sid": "<&>"}]}
    role = {"RoleName": "app", "AssumeRolePolicyDocument": json.dumps(policy)}
    assert iam.create_role(**role)["Role"]["Arn"] == ROLE
    assert refused(iam.create_role, **role)[:2] == (409, "EntityAlreadyExists")
    iam.put_role_policy(RoleName="app", PolicyName="p", PolicyDocument="{}")
    assert iam.get_role(RoleName="app")["Role"]["AssumeRolePolicyDocument"] == policy

    s3.create_bucket(Bucket="code")
    s3.put_bucket_versioning(Bucket="code", VersioningConfiguration={"Status": "Enabled"})
    large, key = os.urandom(20 << 20), {"Bucket": "code", "Key": "é /large"}
    upload(large, key["Key"])
    assert s3.head_object(**key)["ETag"].endswith('-3"')
    assert s3.get_object(**key)["Body"].read() == large
    assert s3.get_object(**key, Range="bytes=5-9")["Body"].read() == large[5:10]
    for name, length in [("ChecksumCRC32", 4), ("ChecksumSHA256", 32), ("ContentMD5", 16)]:
        wrong = {name: base64.b64encode(bytes(length)).decode()}
        once = boto3.client("s3", config=Config(retries={"total_max_attempts": 1}))
        assert refused(once.put_object, **key, Body=b"x", **wrong)[:2] == (400, "BadDigest")
    assert s3.head_object(**key)["ContentLength"] == len(large)
    s3.delete_object(**key)
    assert refused(s3.get_object, **key)[:2] == (404, "NoSuchKey")

    for call, name in [
        (s3.list_buckets, "ListBuckets"),
        (iam.list_users, "ListUsers"),
        (boto3.client("cloudformation").list_stacks, "ListStacks"),
        (boto3.client("service-quotas").list_services, "ListServices"),
        (boto3.client("lambda").list_functions, "/2015-03-31/functions"),
    ]:
        status, _, message = refused(call)
        assert 400 <= status < 500 and name in message, (status, message)


def images():
    uri = upload(zip_of(APPS / "probe"))
    for members, words in [
        ({"resources": [{"minimumMemoryInMiB": 3}]}, "Supported memory sizes"),
        ({"environmentVariables": {"AWS_REGION": "x"}}, "'AWS_REGION' is reserved"),
        ({"hooks": {"port": 1}}, "At least one MicroVM hook"),
        ({"hooks": {"port": 70000}}, "at 'hooks.port' failed to satisfy constraint"),
        ({"hooks": {"port": 1, "microvmHooks": {"run": "ENABLED"}}}, "The ready (/ready)"),
        ({"kmsKeyIdentifier": "key"}, "kmsKeyIdentifier"),
        ({"egressNetworkConnectors": [managed("NO_EGRESS")]}, "Unrecognized managed"),
    ]:
        *kind, message = refused(unchecked.create_microvm_image, name="x", **spec(uri, **members))
        assert tuple(kind) == INVALID and words in message, message

    arm = spec(uri, cpuConfigurations=[{"architecture": "ARM_64"}], environmentVariables={"A": "1"})
    create = {"name": "probe", "clientToken": "first", "tags": {"a": "1"}} | arm
    image = {"imageIdentifier": built(microvms.create_microvm_image(**create))}
    assert microvms.create_microvm_image(**create)["state"] == "CREATING"
    assert (
        "already exists"
        in refused(microvms.create_microvm_image, **create | {"clientToken": "b"})[2]
    )
    (build,) = microvms.list_microvm_image_builds(**image, imageVersion="1.0")["items"]
    assert build["architecture"] == "X86_64" and "ARM_64 was asked for" in build["stateReason"]

    arn = {"Resource": image["imageIdentifier"]}
    microvms.tag_resource(**arn, Tags={"b": "é", "c": ""})
    microvms.untag_resource(**arn, TagKeys=["a", "c"])
    assert microvms.list_tags(**arn)["Tags"] == {"b": "é"}
    assert (
        aws("lambda-microvms list-microvm-images --name-filter rob")["items"][0]["name"] == "probe"
    )
    assert microvms.list_microvm_images(nameFilter="_")["items"] == []
    assert refused(microvms.list_microvm_images, nextToken="e30.AAAA")[:2] == INVALID
    return image, uri


def client_tokens(image):
    def run(_):
        return microvms.run_microvm(**image, clientToken="once")["microvmId"]

    (only,) = set(ThreadPoolExecutor(8).map(run, range(8)))
    assert len(microvms.list_microvms(**image)["items"]) == 1
    other = refused(microvms.run_microvm, **image, clientToken="once", maximumDurationInSeconds=9)
    assert other == (
        *INVALID,
        "The provided clientToken was used with different request parameters.",
    )
    microvms.terminate_microvm(microvmIdentifier=only)
    assert run(None) == only


def app_logs(image):
    vm = Microvm(image["imageIdentifier"], logging={"cloudWatch": {"logGroup": "mine"}})
    assert vm.eval("print('before', os.environ['A'], flush=True)") is None
    microvms.suspend_microvm(**vm.which)
    vm.eval(
        "import sys\nsys.stderr = open('/dev/null', 'w')\n"
        "print(*range(5), sep='\\n', end='\\nlast words', flush=True)"
    )
    microvms.terminate_microvm(**vm.which)
    vm.reaches("TERMINATED")

    (stream,) = logs.describe_log_streams(logGroupName="mine")["logStreams"]
    assert stream["logStreamName"].endswith(f"[1.0]{vm.id}")
    lines, page = [], {"logGroupName": "mine", "logStreamName": stream["logStreamName"], "limit": 3}
    token = {"startFromHead": True}
    while (answer := logs.get_log_events(**page, **token))["nextForwardToken"] != token.get(
        "nextToken"
    ):
        lines += [event["message"] for event in answer["events"]]
        token["nextToken"] = answer["nextForwardToken"]
    assert [it for it in lines if "POST" not in it] == ["before 1", *"01234", "last words"], lines
    found = aws("logs filter-log-events --log-group-name mine --filter-pattern last --page-size 2")
    assert [event["message"] for event in found["events"]] == ["last words"]

    build = logs.filter_log_events(
        logGroupName="/aws/lambda-microvms/probe", filterPattern="?ARM_64 ?FROM"
    )
    assert len(build["events"]) == 2, build
    assert refused(logs.describe_log_streams, logGroupName="none")[1] == "ResourceNotFoundException"
    quiet = Microvm(image["imageIdentifier"], logging={"disabled": {}})
    quiet.eval("print('unheard', flush=True)")
    microvms.terminate_microvm(**quiet.which)
    quiet.reaches("TERMINATED")
    assert not logs.filter_log_events(
        logGroupName="/aws/lambda-microvms/probe", filterPattern="unheard"
    )["events"]


def versions(image, uri):
    old = Microvm(image["imageIdentifier"])
    failed = microvms.update_microvm_image(**image, **spec("s3://code/none.zip"))
    until(lambda: microvms.get_microvm_image(**image)["state"] == "UPDATE_FAILED")
    activate = {"imageVersion": failed["imageVersion"], "status": "ACTIVE"}
    assert refused(microvms.update_microvm_image_version, **image, **activate)[:2] == INVALID
    built(microvms.update_microvm_image(**image, **spec(uri, additionalOsCapabilities=["ALL"])))
    pages = microvms.get_paginator("list_microvm_image_versions").paginate(
        **image, PaginationConfig={"PageSize": 2}
    )
    assert [[it["imageVersion"] for it in page["items"]] for page in pages] == [
        ["3.0", "2.0"],
        ["1.0"],
    ]

    new = Microvm(image["imageIdentifier"], ingressNetworkConnectors=[managed("ALL_INGRESS")])
    rename = "sh('hostname other 2>/dev/null && echo renamed')"
    assert (old.eval(rename), new.eval(rename), new.eval("os.environ.get('A')")) == (
        "",
        "renamed",
        None,
    )
    closed = Microvm(image["imageIdentifier"], ingressNetworkConnectors=[managed("NO_INGRESS")])
    assert requests.get(f"https://{closed.host}/", headers=closed.headers).status_code == 403

    microvms.update_microvm_image_version(**image, imageVersion="3.0", status="INACTIVE")
    assert refused(microvms.run_microvm, **image, imageVersion="3.0")[0] == 404
    microvms.suspend_microvm(**old.which)
    microvms.delete_microvm_image_version(**image, imageVersion="1.0")
    assert old.eval("1 + 1") == 2
    assert refused(microvms.delete_microvm_image, **image)[2].endswith("with running microvms.")
    for vm in (old, new, closed):
        microvms.terminate_microvm(**vm.which)
        vm.reaches("TERMINATED")
    assert microvms.delete_microvm_image(**image)["state"] == "DELETING"
    assert refused(microvms.get_microvm_image, **image)[0] == 404


def connectors():
    def subnets(name):
        vpc = {
            "SubnetIds": [name],
            "NetworkProtocol": "IPv4",
            "AssociatedComputeResourceTypes": ["MicroVm"],
        }
        return {"Configuration": {"VpcEgressConfiguration": vpc}}

    made = core.create_network_connector(
        Name="db", OperatorRole=ROLE, Tags={"a": "1"}, **subnets("subnet-1")
    )
    assert (
        refused(core.create_network_connector, Name="db", OperatorRole=ROLE, **subnets("subnet-1"))[
            0
        ]
        == 409
    )
    assert core.update_network_connector(Identifier="db", **subnets("subnet-2"))["Version"] == 2
    first = core.get_network_connector(Identifier=made["VersionArn"])
    assert (first["Configuration"], first["LatestVersion"]) == (made["Configuration"], 2)
    listed = core.list_network_connector_versions(Identifier=made["Id"])["NetworkConnectorVersions"]
    assert [it["Version"] for it in listed] == [2, 1]
    assert microvms.list_tags(Resource=made["Arn"])["Tags"] == {"a": "1"}
    core.delete_network_connector(Identifier=made["Arn"])
    assert core.list_network_connectors()["NetworkConnectors"] == []


side_services()
connectors()
image, uri = images()
client_tokens(image)
app_logs(image)
versions(image, uri)
print("done")
