/** As much of the Framework as the plugin touches. Some of it is internal, so the tests pin versions. */

export interface Option {
  type: "string" | "boolean" | "multiple";
  usage?: string;
  shortcut?: string;
  required?: boolean;
}

export interface Command {
  usage?: string;
  lifecycleEvents?: string[];
  options?: Record<string, Option>;
  commands?: Record<string, Command>;
}

export type Options = Record<string, string | string[] | boolean | null | undefined>;

export interface Serverless {
  serviceDir: string;
  configurationFilename: string;
  /** Its variables are resolved by the time that a hook runs. */
  configurationInput: {
    provider?: { stage?: unknown };
    custom?: { hearth?: { stages?: unknown } };
  };
  configSchemaHandler: {
    schema: { properties: Record<string, unknown> };
    defineTopLevelProperty(name: string, schema: object): void;
  };
  pluginManager: {
    plugins: { commands?: Record<string, Command> }[];
    hooks: Record<string, { pluginName: string }[] | undefined>;
  };
  classes: { Error: new (message: string) => Error };
}

/** These call AWS around their commands, and report on a stack that is not there. */
const AWS_PLUGINS = ["AwsDeploy", "AwsRemove", "AwsInfo", "AwsPackage"];

export function silenceAws({ pluginManager: { hooks } }: Serverless): void {
  for (const event of ["initialize", "finalize", "error"]) {
    hooks[event] = hooks[event]?.filter((hook) => !AWS_PLUGINS.includes(hook.pluginName));
  }
}

/** The Framework checks for `--function` before any hook runs, by its own plugins' declarations. */
export function makeFunctionOptional({ pluginManager }: Serverless, command: string): void {
  for (const plugin of pluginManager.plugins) {
    const option = plugin.commands?.[command]?.options?.function;
    if (option) option.required = false;
  }
}

/** osls turns `dev` into `--dev` before plugins load, and reads the arguments again after. */
export function restoreDev(options: Options): void {
  if (process.argv[2] === "--dev") {
    process.argv[2] = "dev";
    delete options.dev;
  }
}
