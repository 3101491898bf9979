import { usageError } from "../base/errors.ts";
import { variable } from "../base/sourced.ts";
import { TOKEN_VARIABLE } from "../settings/load.ts";
import { decodeText, UNDECODED } from "../settings/text.ts";
import type { Configuration } from "./context.ts";

export async function readToken({ settings, env, disk }: Configuration): Promise<string | null> {
  const { tokenFile } = settings;
  const inEnv = variable(env, TOKEN_VARIABLE)?.value;
  if (!tokenFile) return inEnv ?? null;
  const bytes = await disk.readBytes(tokenFile);
  const text = decodeText(bytes);
  // Random bytes are a good token too. As text they would lose most of their worth.
  const token = text.includes(UNDECODED) ? bytes.toString("hex") : text.trim();
  const file = `${tokenFile.value} (${tokenFile.source})`;
  if (token === "") throw usageError(`${file} is empty`, "put the job's secret into it");
  if (inEnv !== undefined && inEnv !== token)
    throw usageError(`${file} and ${TOKEN_VARIABLE} hold different tokens`, "keep one");
  return token;
}
