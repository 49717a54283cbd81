// Values as text.

const DIGITS = 4;
const MAX_DIGITS = 17;
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const CLOCK = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])?/g;

/** Removes the codes with which a program colours its text or moves the cursor. */
export const plain = (text) => text.replace(ESCAPES, "");

function withDigits(value, digits) {
  const [size, rounded] = [Math.abs(value), Number(value.toPrecision(digits))];
  if (size && (size < 1e-4 || size >= 1e9)) return rounded.toExponential().replace("e+", "e");
  if (size < 1000) return String(rounded);
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(digits, Math.floor(Math.log10(size)) + 1) });
}

/** Shows four digits, or more if a value such as 0.99999 would then look like a whole number. Text stays as it is. */
export function number(value, least = DIGITS) {
  if (typeof value !== "number") return value ?? "";
  let digits = least;
  const looksWhole = () => Math.abs(value) < 100 && !Number.isInteger(value) && Number.isInteger(Number(value.toPrecision(digits)));
  while (digits < MAX_DIGITS && looksWhole()) digits++;
  return withDigits(value, digits);
}

/** Returns a function that shows each of these values with enough digits to tell it from its neighbours. */
export function distinct(values, least = DIGITS) {
  const ascending = Float64Array.from(new Set(values.filter((value) => typeof value === "number"))).sort();
  const places = new Map(Array.from(ascending, (value, n) => [value, n]));
  return (value) => {
    if (!places.has(value)) return number(value, least);
    const neighbours = [ascending[places.get(value) - 1], ascending[places.get(value) + 1]].filter((other) => other !== undefined);
    let digits = least;
    while (digits < MAX_DIGITS && neighbours.some((other) => other.toPrecision(digits) === value.toPrecision(digits))) digits++;
    return number(value, digits);
  };
}

/** An axis's ticks are round numbers, so all their digits are shown, short of those of a rounding error. */
export const tick = (value) => withDigits(value, 12);

export const dollars = (amount) => (amount === null ? "unknown" : DOLLARS.format(amount));

export function duration(seconds, withTenths = false) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${withTenths ? Number(seconds.toFixed(1)) : whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
}

export const clock = (moment) => CLOCK.format(new Date(moment));
export const timeOfDay = (seconds) => new Date(1000 * seconds).toTimeString().slice(0, 8);

export const secondsBetween = (from, to) => ((to ? new Date(to) : new Date()) - new Date(from)) / 1000;

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(size || 1) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const commit = (git) => git && git.commit.slice(0, 8) + (git.dirty ? " (dirty)" : "");
export const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
