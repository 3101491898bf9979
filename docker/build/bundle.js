import { readdirSync, readFileSync } from "node:fs";
import { build } from "esbuild";
import { inDist, inProject } from "./paths.js";

const readHook = (name) => readFileSync(inProject("agent/python", name), "utf8");

/** esbuild lacks Vite's `import.meta.glob`, so the hook's files take the place of that call. */
const hookSources = {
  name: "hook-sources",
  setup(builder) {
    builder.onLoad({ filter: /agent\/python\/files\.ts$/ }, () => {
      const names = readdirSync(inProject("agent/python"), { recursive: true }).sort();
      const sources = names
        .filter((name) => name.endsWith(".py"))
        .map((name) => [name, readHook(name)]);
      const literal = JSON.stringify(Object.fromEntries(sources));
      const contents = readHook("files.ts").replace(/import\.meta\.glob\([^)]*\)/, () => literal);
      return { contents, loader: "ts" };
    });
  },
};

/** Writes dist/trainagent.cjs, and gives the files that went into it. */
export async function bundle() {
  const { metafile } = await build({
    absWorkingDir: inProject(),
    entryPoints: ["bin/trainagent.ts"],
    outfile: inDist("trainagent.cjs"),
    bundle: true,
    platform: "node",
    target: "node20",
    format: "cjs",
    loader: { ".py": "text" },
    plugins: [hookSources],
    // The ES module of yargs 17 breaks the help's lines inside words.
    alias: { yargs: "./node_modules/yargs/index.cjs" },
    logLevel: "error",
    metafile: true,
    // Names are not shortened, so that the stack trace in a bug report can be read.
    minifySyntax: true,
    minifyWhitespace: true,
    lineLimit: 200,
    banner: {
      js: `#!/usr/bin/env node
"use strict";
const bundleUrl = require("node:url").pathToFileURL(__filename).href;`,
    },
    define: {
      "import.meta.url": "bundleUrl",
      // ws would try its optional addons, and a single executable warns of every such require.
      "process.env.WS_NO_BUFFER_UTIL": '"1"',
      "process.env.WS_NO_UTF_8_VALIDATE": '"1"',
    },
  });
  return Object.keys(metafile.inputs);
}
