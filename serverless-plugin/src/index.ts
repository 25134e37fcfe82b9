/** Takes the Framework's commands over for the stages that are on Hearth. */

import { COMMANDS, SHARED_WITH_FUNCTIONS } from "./commands";
import { makeFunctionOptional, restoreDev, silenceAws } from "./framework";
import type { Command, Options, Serverless } from "./framework";
import { hearth } from "./hearth";

/** In place of a command's own events, so that nothing hooked to those runs. */
const EVENT = "hearth";

class HearthPlugin {
  readonly commands: Record<string, Command> = {};
  readonly hooks: Record<string, () => Promise<void>> = {};

  constructor(serverless: Serverless, options: Options) {
    const { configSchemaHandler: schemas } = serverless;
    // Version 4 has its own. Elsewhere, `hearth` checks the block.
    if (!schemas.schema.properties.sandboxes) schemas.defineTopLevelProperty("sandboxes", { type: "object" });
    if (!isOnHearth(serverless, options)) return;

    restoreDev(options);
    const words = process.argv.slice(2);
    const firstFlag = words.findIndex((word) => word.startsWith("-"));
    const path = words.splice(0, firstFlag < 0 ? words.length : firstFlag);
    // Version 3 keeps `dev` for itself.
    const name = path.join(" ") === "sandbox dev" ? "dev" : path.join(" ");
    const declared = COMMANDS[name];
    if (!declared || (SHARED_WITH_FUNCTIONS.includes(name) && !options.sandbox)) return;

    const command: Command = { ...declared, lifecycleEvents: [EVENT] };
    if (path.length > 1) this.commands.sandbox = { commands: { [name]: command } };
    else this.commands[name] = command;
    this.hooks[[...path, EVENT].join(":")] = async () => {
      process.exitCode = await hearth(serverless, options, name, words);
    };
    makeFunctionOptional(serverless, name);
    silenceAws(serverless);
  }
}

function isOnHearth({ configurationInput: file, classes }: Serverless, options: Options): boolean {
  const stages = file.custom?.hearth?.stages;
  if (stages === undefined) return true;
  const stage = options.stage ?? options.s ?? file.provider?.stage ?? "dev";
  // A guess could send a stage that is meant for Hearth to AWS.
  if (!Array.isArray(stages) || [stage, ...stages].some((it) => typeof it !== "string" || it.includes("${"))) {
    throw new classes.Error("custom.hearth.stages must be a list of stages, and known before plugins load");
  }
  return stages.includes(stage);
}

export = HearthPlugin;
