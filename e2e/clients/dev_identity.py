"""With `prepare`, gives moto a stack as the Framework would. Else checks who a microVM is."""

import json
import sys

import boto3
from aws import Microvm

MOTO, expected = sys.argv[1:]
if expected == "prepare":
    role = {"Value": "arn:aws:iam::123456789012:role/generated"}
    template = {
        "Resources": {"Topic": {"Type": "AWS::SNS::Topic"}},
        "Outputs": {"AppExecutionRoleArn": role},
    }
    stacks = boto3.client("cloudformation", endpoint_url=MOTO)
    stacks.create_stack(StackName="own-dev", TemplateBody=json.dumps(template))
else:
    key, secret, token = Microvm("local").eval("""
import json
ask = 'curl -s 169.254.169.254/latest/'
session = sh(ask + 'api/token -X PUT -H x-aws-ec2-metadata-token-ttl-seconds:60')
path = 'meta-data/iam/security-credentials/execution_role'
found = json.loads(sh(f'{ask}{path} -H x-aws-ec2-metadata-token:{session}'))
found['AccessKeyId'], found['SecretAccessKey'], found['Token']
""")
    sts = boto3.Session(key, secret, token or None).client("sts", endpoint_url=MOTO)
    identity = f"{key} {sts.get_caller_identity()['Arn']}"
    assert expected in identity, identity
print("done")
