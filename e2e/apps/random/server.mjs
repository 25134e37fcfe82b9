// Answers with a value from each of Node's cryptographic generators, all used before the snapshot.
import { generateKeyPairSync, randomBytes, randomInt, randomUUID, webcrypto } from "node:crypto";
import { createServer } from "node:http";

const draw = () => [
  randomUUID(),
  webcrypto.randomUUID(),
  randomInt(2 ** 47),
  randomBytes(16).toString("hex"),
  webcrypto.getRandomValues(new Uint32Array(4)).join(),
  generateKeyPairSync("ed25519").publicKey.export({ format: "jwk" }).x,
];

draw();
createServer((_, response) => response.end(JSON.stringify(draw()))).listen(8080);
