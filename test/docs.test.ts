import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { EXIT } from "../agent/base/errors.ts";
import { SUBJECTS } from "../agent/blame/signatures.ts";
import { CHECKS } from "../agent/checks/index.ts";
import { DECLARATIONS, SETTING_KEYS, settingName } from "../agent/settings/declaration.ts";
import { PLATFORMS } from "../agent/topology/platforms/index.ts";
import { read } from "./support/files.ts";
import { inProject } from "./support/machine.ts";

const page = (name) => read(inProject("docs/reference", name));
const firstCells = (text) => [...text.matchAll(/^\| `(\w[\w-]*)` \|/gm)].map(([, name]) => name);

test("the settings page has each setting as it is declared, and each exit code", () => {
  for (const key of SETTING_KEYS) {
    const { help, default: fallback = "" } = DECLARATIONS[key];
    expect(page("settings.md")).toContain(`| \`${settingName(key)}\` | ${help} | ${fallback} |`);
  }
  for (const code of Object.values(EXIT).filter(Boolean))
    expect(page("settings.md")).toContain(`| ${code} |`);
});

test("the platforms are listed in their order of detection", () => {
  expect(firstCells(page("platforms.md"))).toEqual(PLATFORMS.map(({ name }) => name));
});

test("every link leads to a file, and to a heading of it", () => {
  const pages = fs
    .readdirSync(inProject("docs"), { recursive: true })
    .map((name) => `docs/${name}`);
  const anchorsOf = (file) =>
    [...read(file).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = ["README.md", "README.zh-CN.md", ...pages]
    .filter((name) => name.endsWith(".md"))
    .flatMap((name) =>
      [...read(inProject(name)).matchAll(/\]\((?!http)([^)#]*)#?([^)]*)\)/g)].flatMap(
        ([link, to, anchor]) => {
          const file = to ? inProject(path.dirname(name), to) : inProject(name);
          const isThere = fs.existsSync(file) && (!anchor || anchorsOf(file).includes(anchor));
          return isThere ? [] : `${name}: ${link}`;
        },
      ),
    );
  expect(broken).toEqual([]);
});

test("every check is listed", () => {
  expect(firstCells(page("checks.md"))).toEqual(CHECKS.map(({ id }) => id));
});

// `npx vitest run test/docs.test.ts -u` writes the page.
test("the signatures page is what the catalogue says", async () => {
  const [introduction] = page("signatures.md").split("\n## ");
  const row = ({ id, category, meaning, isPermanent, isSecondary, ask }) => {
    const restart = !isPermanent ? "Yes" : ask ? "If healthy" : "No";
    return `| \`${id}\` | ${category} | ${restart} | ${meaning}${isSecondary ? " (secondary)" : ""} |\n`;
  };
  const head = "| `signature` | Category | Restarted | Meaning |\n|---|---|---|---|\n";
  const tables = Object.entries(SUBJECTS).map(
    ([subject, entries]) => `\n## ${subject}\n\n${head}${entries.map(row).join("")}`,
  );
  await expect(introduction + tables.join("")).toMatchFileSnapshot(
    "../docs/reference/signatures.md",
  );
});
