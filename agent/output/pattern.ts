import { createContext, Script } from "node:vm";
import { orUndefined, withFix } from "../base/errors.ts";
import { withoutRepeats, type Log } from "../base/log.ts";

/** An ordinary pattern such as `.*a.*b.*` can take minutes on one long line. */
export const PATTERN_MS = 100;
/** Only a script can be interrupted. */
const SEARCH = new Script("text.search(pattern)");

/** Where a user's pattern first matches, or -1. Undefined if the search was cut short. */
export type Search = (text: string) => number | undefined;

/** `problem` is the warning for the first search that is cut short. */
export function limitedSearch(pattern: RegExp, problem: string, log: Log): Search {
  const context = createContext({ pattern });
  const logOnce = withoutRepeats(log);
  return (text) => {
    context.text = text;
    const index = orUndefined(
      () => SEARCH.runInContext(context, { timeout: PATTERN_MS }) as number,
    );
    if (index === undefined)
      logOnce.warning(withFix(problem, "leave out any .* at its start and end"));
    return index;
  };
}
