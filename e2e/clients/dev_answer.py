"""Launches the dev session's sandbox with boto3, and expects its argument in the app's answer."""

import sys

import requests
from aws import Microvm

vm = Microvm("local", runHookPayload="Ada")
answer = requests.get(vm.url, headers=vm.headers, timeout=200).text
assert sys.argv[1] in answer, answer
print("done")
