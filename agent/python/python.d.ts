/** The file's text. Vite knows the suffix, and esbuild is given a loader. */
declare module "*.py?raw" {
  const text: string;
  export default text;
}
