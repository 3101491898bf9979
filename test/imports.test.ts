import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { read } from "./support/files.ts";
import { inProject } from "./support/machine.ts";

/** The first circle that a walk of the graph meets. */
function findCircle(importsOf, files, trail = [], cleared = new Set()) {
  for (const file of files.filter((each) => !cleared.has(each))) {
    if (trail.includes(file)) return [...trail.slice(trail.indexOf(file)), file];
    const circle = findCircle(importsOf, importsOf(file), [...trail, file], cleared);
    if (circle) return circle;
    cleared.add(file);
  }
}

// The linter orders the folders. This also covers the files within one.
test("no file of the agent imports itself, even through types", () => {
  const importsOf = (file) =>
    [...read(inProject("agent", file)).matchAll(/from "(\..*\.ts)"/g)].map(([, target]) =>
      path.join(path.dirname(file), target),
    );
  const files = fs.readdirSync(inProject("agent"), { recursive: true });
  expect(
    findCircle(
      importsOf,
      files.filter((file) => file.endsWith(".ts")),
    ),
  ).toBeUndefined();

  const withCircle = (file) => (file === "base/text.ts" ? ["cli/main.ts"] : importsOf(file));
  expect(findCircle(withCircle, ["cli/main.ts"])).toContain("base/text.ts");
});

test("no two folders of the agent share a name", () => {
  const folders = fs
    .readdirSync(inProject("agent"), { recursive: true })
    .filter((name) => !name.includes("__pycache__"))
    .filter((name) => fs.statSync(inProject("agent", name)).isDirectory());
  const namesakesOf = (folder) =>
    folders.filter((other) => path.basename(other) === path.basename(folder));
  expect(folders.filter((folder) => namesakesOf(folder).length > 1)).toEqual([]);
});
