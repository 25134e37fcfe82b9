// The JavaScript SDK, configured by `hearth env` alone, on an image named `probe`.

import assert from "node:assert/strict";
import { LambdaMicrovms, ResourceNotFoundException } from "@aws-sdk/client-lambda-microvms";

const aws = new LambdaMicrovms();
const { items: images } = await aws.listMicrovmImages({});
const { microvmId: microvmIdentifier, endpoint, startedAt } = await aws.runMicrovm({
  imageIdentifier: images[0].imageArn,
  runHookPayload: "from JavaScript",
});
assert.ok(Math.abs(startedAt - Date.now()) < 600_000);

const { authToken: headers } = await aws.createMicrovmAuthToken({
  microvmIdentifier,
  expirationInMinutes: 5,
  allowedPorts: [{ range: { startPort: 8000, endPort: 9000 } }],
});
const body = "hooks[-1][1]['runHookPayload']";
const answer = await fetch(`https://${endpoint}/eval`, { method: "POST", headers, body });
assert.equal(await answer.json(), "from JavaScript");

await aws.terminateMicrovm({ microvmIdentifier });
await assert.rejects(aws.getMicrovm({ microvmIdentifier: "none" }), ResourceNotFoundException);
console.log("done");
