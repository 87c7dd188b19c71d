// Numbers, times and names for people.

export const UNKNOWN = "–";
export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];

const numbers = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }),
);

/** @type {(value: number, digits?: 0 | 1 | 2) => string} */
export const number = (value, digits = 0) => numbers[digits].format(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {Record<string, [number, string[]]>} */
const LARGER_UNITS = {
  B: [1024, ["B", "KiB", "MiB", "GiB", "TiB"]],
  W: [1000, ["W", "kW", "MW"]],
  kWh: [1000, ["kWh", "MWh", "GWh"]],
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

/** @param {number | null | undefined} value Such as GPU-hours. A little must not look like none. */
export function amount(value) {
  if (value === null || value === undefined) return UNKNOWN;
  if (value > 0 && value < 0.01) return "<0.01";
  return number(value, value < 1 ? 2 : value < 100 ? 1 : 0);
}

/** @param {number | null | undefined} kwh */
export const energy = (kwh) =>
  typeof kwh === "number" && kwh < 1000 ? `${amount(kwh)} kWh` : quantity(kwh, "kWh");

/** @param {number | null | undefined} share In percent. It is 0 or 100 only if that is exact. */
export function exactPercent(share) {
  if (share === null || share === undefined) return UNKNOWN;
  return `${number(share > 0 && share < 100 ? Math.min(99.99, Math.max(0.01, share)) : share, 2)}%`;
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

/** @param {number} ms In two units, where lengths are compared. */
export function elapsed(ms) {
  const unit = ms >= 2 * DAY ? DAY : HOUR;
  const hasRest = ms >= HOUR && ms % unit >= (unit === DAY ? HOUR : MINUTE);
  return hasRest ? `${duration(ms)} ${duration(ms % unit)}` : duration(ms);
}

/** @param {number | string} time As the command line writes it, in the browser's zone. */
export function moment(time) {
  const date = new Date(time);
  const local = new Date(date.getTime() - date.getTimezoneOffset() * MINUTE);
  return local.toJSON()?.slice(0, 19).replace("T", " ") ?? UNKNOWN;
}

/** @param {number | string} time To the minute. */
export const shortMoment = (time) => moment(time).slice(0, 16);

/** @param {string} field Such as "label.rack". */
export const fieldName = (field) => field.replace(/^label\./, "");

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
