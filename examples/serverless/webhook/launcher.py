"""Starts one microVM for each signed webhook, on 127.0.0.1:8000.

WEBHOOK_SECRET is the key of the signatures, and WORKER_IMAGE the image to launch.
"""

import hashlib
import hmac
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3  # type: ignore[import-untyped]

SECRET = os.environ["WEBHOOK_SECRET"].encode()
IMAGE = os.environ.get("WORKER_IMAGE", "webhook-worker-dev")
LARGEST_PAYLOAD = 4096
aws = boto3.client("lambda-microvms")


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 < length <= LARGEST_PAYLOAD:
            return self.send_error(413)
        body, delivery = self.rfile.read(length), self.headers.get("X-Delivery", "")
        signature = hmac.new(SECRET, delivery.encode() + b"." + body, hashlib.sha256).hexdigest()
        if not hmac.compare_digest(
            signature.encode(), self.headers.get("X-Signature", "").encode()
        ):
            return self.send_error(401)

        # Senders repeat a delivery that seems to have failed. The token makes that one launch.
        microvm = aws.run_microvm(
            imageIdentifier=IMAGE,
            runHookPayload=body.decode(),
            maximumDurationInSeconds=600,
            clientToken=signature,
        )
        self.send_response(202)
        self.end_headers()
        self.wfile.write(f"{microvm['microvmId']}\n".encode())


ThreadingHTTPServer(("127.0.0.1", 8000), Webhook).serve_forever()
