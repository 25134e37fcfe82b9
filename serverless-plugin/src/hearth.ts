/** Runs the `hearth` program. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import type { Options, Serverless } from "./framework";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
/** All options that can change what the variables resolve to. */
const RESOLVING = ["stage", "region", "config", "param", "aws-profile"];

/** Its flags are the Framework's own, so they go on as they were typed. Resolves to its exit code. */
export async function hearth(serverless: Serverless, options: Options, command: string, flags: string[]): Promise<number> {
  const program = process.env.HEARTH_BINARY ?? "hearth";
  const own = flags.filter((flag) => !flag.startsWith("--debug"));
  const child = spawn(program, [command, "--from-plugin", ...own], { stdio: ["pipe", "inherit", "inherit"] });
  const pass = (signal: NodeJS.Signals): void => void child.kill(signal);
  for (const signal of SIGNALS) process.on(signal, pass);

  // It may refuse its flags, and end, before it reads.
  child.stdin.on("error", () => undefined);
  child.stdin.end(JSON.stringify(handover(serverless, options)));
  try {
    const [code] = (await once(child, "close")) as [number | null];
    return code ?? 1;
  } catch (error) {
    throw new serverless.classes.Error(`Cannot run ${program}; put it on the PATH or set HEARTH_BINARY. ${error}`);
  } finally {
    for (const signal of SIGNALS) process.off(signal, pass);
  }
}

function handover(serverless: Serverless, options: Options): object {
  const flags = RESOLVING.flatMap((name) => [options[name] ?? []].flat().map((value) => `--${name}=${value}`));
  return {
    file: join(serverless.serviceDir, serverless.configurationFilename),
    configuration: serverless.configurationInput,
    refresh: {
      program: process.execPath,
      arguments: [process.argv[1], "print", "--format=json", ...flags],
      environment: firstEnvironment(),
    },
  };
}

/** As it was before the Framework loaded `.env`, whose old values would hide an edit. */
function firstEnvironment(): Record<string, string> {
  const entries = readFileSync("/proc/self/environ", "utf8").split("\0").filter(Boolean);
  return Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2)));
}
