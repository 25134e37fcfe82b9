"""What the scripts in this folder share. They are configured by `hearth env` alone."""

import io
import os
import time
import zipfile
from pathlib import Path

import boto3
import requests
from botocore.exceptions import ClientError

microvms = boto3.client("lambda-microvms")
REGION = microvms.meta.region_name
ACCOUNT = os.environ["AWS_ACCOUNT_ID"]
ROLE = f"arn:aws:iam::{ACCOUNT}:role/app"
APPS = Path(__file__).parent.parent / "apps"


def managed(name):
    return f"arn:aws:lambda:{REGION}:aws:network-connector:aws-network-connector:{name}"


def until(read, holds=bool):
    deadline = time.monotonic() + 240
    while not holds(value := read()):
        assert time.monotonic() < deadline, value
        time.sleep(0.1)
    return value


def refused(call, **members):
    """The status, the code and the message of a call that must fail."""
    try:
        call(**members)
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return status, error.response["Error"]["Code"], error.response["Error"].get("Message")
    raise AssertionError(f"{members} was accepted")


def zip_of(*folders, keep=lambda path: True):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packer:
        for folder in map(Path, folders):
            for file in folder.rglob("*"):
                if file.is_file() and keep(file):
                    packer.write(file, file.relative_to(folder))
    return archive.getvalue()


def upload(content, key="app.zip"):
    boto3.client("s3").upload_fileobj(io.BytesIO(content), "code", key)
    return f"s3://code/{key}"


def spec(uri, **members):
    return {
        "baseImageArn": f"arn:aws:lambda:{REGION}:aws:microvm-image:al2023-1",
        "buildRoleArn": ROLE,
        "codeArtifact": {"uri": uri},
        "resources": [{"minimumMemoryInMiB": 512}],
    } | members


def built(started):
    which = {"imageIdentifier": started["imageArn"], "imageVersion": started["imageVersion"]}
    version = until(
        lambda: microvms.get_microvm_image_version(**which),
        lambda it: it["state"] in ("SUCCESSFUL", "FAILED"),
    )
    assert version["state"] == "SUCCESSFUL", version["stateReason"]
    return started["imageArn"]


class Microvm:
    def __init__(self, image, **members):
        policy = {"maxIdleDurationSeconds": 600, "suspendedDurationSeconds": 600}
        members.setdefault("idlePolicy", policy | {"autoResumeEnabled": True})
        self.record = microvms.run_microvm(imageIdentifier=image, **members)
        self.id, self.host = self.record["microvmId"], self.record["endpoint"]
        self.url = self.host if "://" in self.host else f"https://{self.host}"
        self.which = {"microvmIdentifier": self.id}
        self.headers = microvms.create_microvm_auth_token(
            **self.which, expirationInMinutes=60, allowedPorts=[{"allPorts": {}}]
        )["authToken"]

    def reaches(self, state):
        return until(lambda: microvms.get_microvm(**self.which), lambda it: it["state"] == state)

    def eval(self, code):
        """Runs Python in the probe app."""
        answer = requests.post(f"{self.url}/eval", code, headers=self.headers, timeout=200)
        assert answer.ok, (code, answer.status_code, answer.text)
        return answer.json()
