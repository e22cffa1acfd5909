// Options for `--opt NAME=VALUE`.

export interface Option<T> {
  readonly help: string;
  readonly fallback?: string;
  readonly isFile?: boolean;
  /** Makes the option's value from all the values that the user gave. It throws for a bad one. */
  convert(values: string[]): T;
}

/** The values of a plugin's options, by name. */
export type Values<Options> = { [Name in keyof Options]: Options[Name] extends Option<infer T> ? T : never };

function parseNumber(text: string): number {
  if (text.trim() === "" || Number.isNaN(Number(text))) throw new Error(`expected a number, not "${text}"`);
  return Number(text);
}

function parseBoolean(text: string): boolean {
  if (text !== "true" && text !== "false") throw new Error(`expected true or false, not "${text}"`);
  return text === "true";
}

/** `Number` and `Boolean` accept anything, so strict parsers stand in for them. */
function strict<T>(parse: (text: string) => T): (text: string) => T {
  const given: unknown = parse;
  if (given === Number) return parseNumber as (text: string) => T;
  if (given === Boolean) return parseBoolean as (text: string) => T;
  return parse;
}

/** An option with its default's type. The last value given holds. */
export function option(help: string, fallback: string): Option<string>;
export function option(help: string, fallback: number): Option<number>;
export function option(help: string, fallback: boolean): Option<boolean>;
export function option(help: string, fallback: string | number | boolean): Option<unknown> {
  const parse = strict(fallback.constructor as (text: string) => unknown);
  return { help, fallback: String(fallback), convert: (values) => parse(values[values.length - 1]) };
}

/** An option that is null unless it is given. */
export function optionalOption<T = string>(help: string, parse = (text: string) => text as T): Option<T | null> {
  const parseOne = strict(parse);
  return { help, convert: (values) => (values.length ? parseOne(values[values.length - 1]) : null) };
}

/** An option that may be given any number of times. */
export function repeatedOption<T = string>(help: string, parse = (text: string) => text as T): Option<T[]> {
  const parseOne = strict(parse);
  return { help, convert: (values) => values.map((value) => parseOne(value)) };
}

/** An option that the user gives as a path. Its value is the file's text. */
export function fileOption(help: string): Option<string | null> {
  return { ...optionalOption(help), isFile: true };
}
