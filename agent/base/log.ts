export type Level = "info" | "warning" | "error";

/** A wait for other nodes that is shorter than this is not logged. */
export const QUIET_WAIT_MS = 3000;

/** Where the agent's own lines go. */
export type Log = Record<Level, (text: string) => void>;

/** What a pure stage has to say. The caller decides whether and where it is printed. */
export interface Note {
  level: Level;
  text: string;
}

export const info = (text: string): Note => ({ level: "info", text });
export const warning = (text: string): Note => ({ level: "warning", text });

export function logNotes(log: Log, notes: readonly Note[]): void {
  for (const { level, text } of notes) log[level](text);
}

/** Drops a text that it has passed on before. */
export function withoutRepeats(log: Log): Log {
  const said = new Set<string>();
  const once = (level: Level) => (text: string) => {
    if (!said.has(text)) log[level](text);
    said.add(text);
  };
  return { info: once("info"), warning: once("warning"), error: once("error") };
}
