"""Execution roles and an outside bucket, with moto as AWS and real boto3 inside the guest."""

import os
import sys

import boto3
from aws import ACCOUNT, APPS, Microvm, built, microvms, spec, zip_of

MOTO, MAPPED = sys.argv[1], f"arn:aws:iam::{ACCOUNT}:role/mapped"
outside = boto3.Session("moto", "moto")
outside.client("secretsmanager", endpoint_url=MOTO).create_secret(Name="db", SecretString="hunter2")


def is_needed(path):
    model = str(path).partition("botocore/data/")[2].partition("/")
    is_other_model = model[1] and model[0] not in ("lambda-microvms", "secretsmanager", "sts")
    return not is_other_model and "/grpc" not in str(path)


s3 = outside.client("s3", endpoint_url=MOTO)
s3.create_bucket(Bucket="outside")
content = zip_of(APPS / "probe", os.environ["HEARTH_TEST_GUEST_PACKAGES"], keep=is_needed)
s3.put_object(Bucket="outside", Key="a+b/app.zip", Body=content)
image = built(microvms.create_microvm_image(name="probe", **spec("s3://outside/a+b/app.zip")))

PRELUDE = f"""
import boto3, urllib.request
def client(name, **members):
    return boto3.Session(region_name='us-east-1').client(name, **members)
def key():
    return getattr(boto3.Session().get_credentials(), 'access_key', None)
def code(call, **members):
    try: call(**members)
    except Exception as error: return error.response['Error']['Code']
os.environ['AWS_METADATA_SERVICE_TIMEOUT'] = '30'
moto = dict(endpoint_url='{MOTO}')
key()
"""

assert Microvm(image).eval(PRELUDE) is None

mapped = Microvm(image, executionRoleArn=MAPPED)
first_key = mapped.eval(PRELUDE)
secret = "client('secretsmanager', **moto).get_secret_value(SecretId='db')['SecretString']"
assert mapped.eval(secret) == "hunter2"
identity = mapped.eval("client('sts', **moto).get_caller_identity()['Arn']")
assert identity.endswith(f":assumed-role/real/{mapped.id}"), identity
assert mapped.eval("key()") == first_key
microvms.suspend_microvm(**mapped.which)
assert mapped.eval("key()") not in (None, first_key)
listing = "169.254.169.254/latest/meta-data/iam/security-credentials/"
unsessioned = f"sh('curl -so /dev/null -w %{{http_code}} {listing}')"
assert mapped.eval(unsessioned) == "401"

refusal = "code(client('lambda-microvms').list_microvms)"
assert mapped.eval(refusal) == "AccessDeniedException"

own = Microvm(image, executionRoleArn=f"arn:aws:iam::{ACCOUNT}:role/unmapped")
own.eval(PRELUDE)
own.eval("api = client('lambda-microvms')\nNone")
for call in ("api.list_microvms", f"api.terminate_microvm, microvmIdentifier='{mapped.id}'"):
    assert own.eval(f"code({call})") == "AccessDeniedException"
stolen = own.eval("tuple(boto3.Session().get_credentials().get_frozen_credentials())[:3]")
thief = boto3.Session(*stolen).client("lambda-microvms")
try:
    thief.terminate_microvm(**own.which)
    raise AssertionError("a guest's credentials worked outside it")
except thief.exceptions.ClientError as error:
    assert error.response["Error"]["Code"] == "UnrecognizedClientException"
theirs = f"boto3.Session(*{stolen}, 'us-east-1').client('lambda-microvms')"
neighbour = Microvm(image, executionRoleArn=own.record["executionRoleArn"])
neighbour.eval(PRELUDE)
assert (
    neighbour.eval(f"code({theirs}.suspend_microvm, microvmIdentifier='{neighbour.id}')")
    == "UnrecognizedClientException"
)

later = "import threading\nthreading.Timer(0.2, api.{}_microvm, [], {}).start()"
own.eval(later.format("suspend", own.which))
own.reaches("SUSPENDED")
own.eval(later.format("terminate", own.which))
assert own.reaches("TERMINATED")["stateReason"] == "Success."
print("done")
