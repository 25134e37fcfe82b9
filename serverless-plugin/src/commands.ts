/** The options that the Framework must let through. What they mean is `hearth`'s affair. */

import type { Command, Option } from "./framework";

const text = (usage: string, shortcut?: string): Option => ({ type: "string", usage, shortcut });

const sandbox = text("The name of the sandbox");
const dev = text("Use the dev session on this port, and not what is deployed");

export const COMMANDS: Record<string, Command> = {
  deploy: {},
  info: { options: { json: { type: "boolean", usage: "Print JSON" } } },
  remove: {},
  package: {},
  prune: {
    usage: "Delete old image versions",
    options: {
      sandbox,
      number: text("How many versions to keep", "n"),
      dryRun: { type: "boolean", usage: "Only say which", shortcut: "d" },
    },
  },
  invoke: {
    options: {
      sandbox,
      dev,
      method: text("The HTTP method"),
      port: text("The app's port"),
      payload: text("The runHookPayload"),
      header: { type: "multiple", usage: "A header, as 'Name: value'" },
    },
  },
  logs: { options: { sandbox, dev } },
  dev: {
    usage: "Serve a sandbox on a local API, and rebuild it at each edit",
    options: {
      sandbox,
      port: text("The port of the local API", "p"),
      mode: text("Only sandboxes", "m"),
      "assume-role": { type: "boolean", usage: "With --no-assume-role, microVMs get your own credentials" },
    },
  },
};

/** Without `--sandbox`, these are for functions. */
export const SHARED_WITH_FUNCTIONS = ["invoke", "logs"];
