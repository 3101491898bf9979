// Times are counted in milliseconds since 1970, and written in JSON as dates.

export type Dated<T> = Omit<T, "beganAt"> & { beganAt: Date };

export const dateOf = (time: number | null): Date | null => (time === null ? null : new Date(time));

export const withDate = <T extends { beganAt: number }>(event: T): Dated<T> => ({
  ...event,
  beganAt: new Date(event.beganAt),
});
