import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

// Imports run one way: each folder of agent/ may use only those before it.
const FOLDERS = [
  ...["base", "rpc", "settings", "python", "launchers", "probe", "topology", "plan", "checks"],
  ...["os", "output", "peers", "prepare", "ranks", "stalls", "blame", "stopping", "checkpoints"],
  ...["scripts", "job", "cluster-test", "cli"],
];

/** Values in, values out. These may use the types of the folders that do I/O, and a few names. */
const PURE = {
  topology: "**",
  plan: "**",
  checks: "**",
  "job/state": "**",
  blame: "!(ask-system|inquest).ts",
  stalls:
    "{findings,fold,history,life,limit,long-wait,samples,slow,stacks,standstill,survey,wording}.ts",
  stopping: "{summary,torn-files}.ts",
  scripts: "placement.ts",
};
const PURE_NAMES = [
  ...["isIP", "isIPv4", "isIPv6", "constants", "createHash", "stripVTControlCharacters"],
  ...["HOSTS_FILE", "RESOLVER_FILE", "SAGEMAKER_FILE", "VOLCANO_FOLDER", "rowsOf", "listedAddress"],
  ...["VENDORS", "goodReading", "vendorOf", "variablesOf", "lineOf", "readTails"],
];
const WITH_IO = [
  "^(?!\\.|node:path$|valibot$)",
  "/(probe|os|output|peers|prepare)/",
  "/rpc/(?!schemas)",
  "/(base/(bytes|folders|waiting)|settings/(disk|load)|launchers/command)\\.ts$",
];

const importRules = (folder, pureFiles) => {
  const later = FOLDERS.slice(FOLDERS.indexOf(folder.split("/")[0]) + 1);
  const patterns = [
    { regex: `^(\\.\\./)+(${later.join("|")})/`, message: "Imports run one way." },
    ...(pureFiles ? WITH_IO : []).map((regex) => ({
      regex,
      allowTypeImports: true,
      allowImportNames: [...PURE_NAMES, "EXPORTED", "TOKEN_VARIABLE"],
      message: "This file is pure: give it the value instead.",
    })),
  ];
  return {
    files: [`agent/${folder}/${pureFiles ?? "**"}`],
    rules: { "@typescript-eslint/no-restricted-imports": ["error", { patterns }] },
  };
};

const LAUNCHER_NAME = {
  selector:
    ":matches(BinaryExpression, SwitchCase) > Literal[value=/^(torchrun|accelerate|deepspeed|direct)$/]",
  message: "Ask the Launcher, not its name.",
};
const FREEZING = {
  selector: "Literal[value=/^SIG(STOP|CONT)$/]",
  message: "Only the Freezer freezes and thaws.",
};
const forbidding = (files, ...syntax) => ({
  files: [files],
  rules: { "no-restricted-syntax": ["error", ...syntax] },
});

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["test/**/*.ts"] })),
  ...typescript.configs.strictTypeChecked.map((config) => ({
    ...config,
    files: ["{agent,bin,bench}/**/*.ts"],
  })),
  {
    files: ["{agent,bin,bench}/**/*.ts"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-confusing-void-expression": "off",
      "@typescript-eslint/restrict-template-expressions": [
        "error",
        { allowNumber: true, allowNullish: true },
      ],
    },
  },
  ...FOLDERS.map((folder) => importRules(folder)),
  ...Object.entries(PURE).map(([folder, files]) => importRules(folder, files)),
  {
    files: Object.entries(PURE).map(([folder, files]) => `agent/${folder}/${files}`),
    rules: {
      "no-restricted-globals": [
        "error",
        ...["process", "performance", "Date", "fetch", "setTimeout", "setInterval", "setImmediate"],
      ],
      "no-restricted-properties": ["error", { object: "path", property: "resolve" }],
    },
  },
  forbidding("agent/**/*.ts", LAUNCHER_NAME, FREEZING),
  forbidding("agent/stopping/freezer.ts", LAUNCHER_NAME),
];
