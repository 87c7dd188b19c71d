// Numbers, times and names for people.

export const UNKNOWN = "–";
export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];

const numbers = [0, 1].map(
  (digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }),
);

/** @type {(value: number, digits?: 0 | 1) => string} */
export const number = (value, digits = 0) => numbers[digits].format(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {Record<string, [number, string[]]>} */
const LARGER_UNITS = {
  B: [1024, ["B", "KiB", "MiB", "GiB", "TiB"]],
  W: [1000, ["W", "kW", "MW"]],
  J: [1000, ["J", "kJ", "MJ", "GJ"]],
};

/**
 * @param {number | null | undefined} value
 * @param {string} unit
 */
export function quantity(value, unit) {
  if (value === null || value === undefined) return UNKNOWN;
  const [factor, units] = LARGER_UNITS[unit] ?? [1, [unit]];
  let power = 0;
  while (power + 1 < units.length && Math.abs(value) >= factor ** (power + 1)) power++;
  const digits = number(value / factor ** power, power > 0 || unit === "s" ? 1 : 0);
  return unit === "%" ? `${digits}%` : `${digits} ${units[power]}`.trim();
}

/** @param {{util: number | null, temp: number | null, power: number | null}} gpu */
export function readings({ util, temp, power }) {
  return [quantity(util, "%"), quantity(temp, "°C"), quantity(power, "W")].join(" · ");
}

/** @param {number} ms */
export function duration(ms) {
  if (ms >= 2 * DAY) return `${Math.floor(ms / DAY)} d`;
  if (ms >= HOUR) return `${Math.floor(ms / HOUR)} h`;
  if (ms >= MINUTE) return `${Math.floor(ms / MINUTE)} min`;
  return `${Math.max(0, Math.floor(ms / SECOND))} s`;
}

/** @param {number | string} time As the command line writes it, in the browser's zone. */
export function moment(time) {
  const date = new Date(time);
  const local = new Date(date.getTime() - date.getTimezoneOffset() * MINUTE);
  return local.toJSON()?.slice(0, 19).replace("T", " ") ?? UNKNOWN;
}

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} name Such as "gpu_missing". */
export const words = (name) => sentence(name.replaceAll("_", " ").replace(/^gpu\b/, "GPU"));

/** @param {string} pci */
export const shortPci = (pci) => pci.replace(/^0000:/, "");

/** @type {(text: string, most: number) => string} */
export const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;

/** @param {{pci: string | null, index: number | null}} gpu */
export function gpuName({ pci, index }) {
  return index === null ? `GPU${pci ? ` at ${shortPci(pci)}` : ""}` : `GPU ${index}`;
}
