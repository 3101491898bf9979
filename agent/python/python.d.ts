/** The file's text. Vite knows the suffix, and esbuild is given a loader. */
declare module "*.py?raw" {
  const text: string;
  export default text;
}

interface ImportMeta {
  /** The text of each file that matches, sorted by path. */
  glob(pattern: string, options: object): Record<string, string>;
}
