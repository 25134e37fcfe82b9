// Runs before each Node program in a guest, so that clones of a snapshot share no random values.
/* global __dirname, process */
"use strict";

const crypto = require("crypto");

const INTEGER_BYTES = 6;
const INTEGERS = 2 ** (8 * INTEGER_BYTES);

try {
  process.dlopen({ exports: {} }, `${__dirname}/entropy.so`);
} catch {
  // A Node that is linked statically loads no addon.
}

// Node draws these two ahead, many at a time. Its own still check the arguments.
const { randomUUID, randomInt } = crypto;

if (randomUUID) {
  const uncached = () => randomUUID({ disableEntropyCache: true });
  crypto.randomUUID = (options) => (options === undefined || randomUUID(options)) && uncached();
  if (crypto.webcrypto && crypto.webcrypto.randomUUID) {
    Object.getPrototypeOf(crypto.webcrypto).randomUUID = uncached;
  }
}

if (randomInt) {
  crypto.randomInt = (...bounds) => {
    const callback = typeof bounds[bounds.length - 1] === "function" && bounds.pop();
    randomInt(...bounds);
    const [min, max] = bounds[1] === undefined ? [0, bounds[0]] : bounds;
    let drawn;
    do {
      drawn = crypto.randomBytes(INTEGER_BYTES).readUIntBE(0, INTEGER_BYTES);
    } while (drawn >= INTEGERS - (INTEGERS % (max - min)));
    const value = min + (drawn % (max - min));
    return callback ? process.nextTick(callback, undefined, value) : value;
  };
}
