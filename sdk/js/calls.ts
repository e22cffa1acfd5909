// The categories of API calls.

import { CALL_CATEGORIES } from "./generated.ts";

/** What an API function does. `CALL_CATEGORIES` describes each category, and lists its functions. */
export type CallCategory = keyof typeof CALL_CATEGORIES;

/** Plugins ask for each row, and the engine interprets, so the patterns are tried once for each function. */
const knownCategories = new Map<string, CallCategory>();

function matches(pattern: string, name: string): boolean {
  return pattern.endsWith("*") ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
}

function findCategory(name: string): CallCategory {
  for (const [category, patterns] of Object.entries(CALL_CATEGORIES)) {
    if (patterns.some((pattern) => matches(pattern, name))) return category as CallCategory;
  }
  return "other";
}

/** The category of a function, named without its version or per-thread suffix: "cudaMalloc". */
export function callCategory(name: string): CallCategory {
  let category = knownCategories.get(name);
  if (category === undefined) {
    category = findCategory(name);
    knownCategories.set(name, category);
  }
  return category;
}
