// The view is all in the address's fragment, so that it can be bookmarked, shared and gone back to.

/** These choose the page. */
const SUBJECTS = /** @type {const} */ (["page", "node", "card", "job", "user"]);
const SETTINGS = /** @type {const} */ ([
  "where",
  "colour",
  "group",
  "period",
  "kind",
  "sort",
  "rows",
  "by",
  "usage",
]);
const NAMES = [...SUBJECTS, ...SETTINGS];

/** @typedef {Partial<Record<(typeof NAMES)[number], string>>} View */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(view: View) => void} [adopt] Sets its controls, before any answer has come.
 * @property {(view: View, signal: AbortSignal, reveal: () => void) => Promise<void>} load A slow page calls
 * `reveal` to be shown before it is whole.
 */

/** @returns {View} */
export function currentView() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(NAMES.map((name) => [name, parameters.get(name) || undefined]));
}

/** @param {View} view */
export function address(view) {
  const given = Object.entries(view).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/").replaceAll("%3A", ":");
}

/** @param {View} view The same for all settings of one page. */
export const pageAddress = (view) =>
  address(Object.fromEntries(SUBJECTS.map((name) => [name, view[name]])));

/** @param {View} view Such a page takes no filter. */
export const isAboutOne = ({ node, card, job, user }) => Boolean(node || card || job || user);

/** @param {View} changes */
export const changedAddress = (changes) => address({ ...currentView(), ...changes });

/** @param {View} changes */
export function changeView(changes) {
  location.hash = changedAddress(changes);
}

/** @type {(field: string, text: string | null) => string} A filter for one value of a field. */
export function equals(field, text) {
  if (text === null) return `${field} is unknown`;
  const isPlain = /^[\w.-]+$/.test(text) && !/^(and|or|not|unknown|null|none)$/i.test(text);
  const quote = isPlain ? "" : text.includes('"') ? "'" : '"';
  return `${field} = ${quote}${text}${quote}`;
}

/** @param {string} test Gives this page, narrowed to what passes it. */
export function narrowedAddress(test) {
  const { where } = currentView();
  return changedAddress({
    where: [test, undefined].includes(where) ? test : `(${where}) and ${test}`,
  });
}

/**
 * A GPU's page, or its node's if nothing names the GPU.
 * @param {{node: string, pci?: string | null, index?: number | null, uuid?: string | null}} gpu
 */
export function gpuAddress({ node, pci, index, uuid }) {
  const place = pci ?? index ?? null;
  const card = uuid ?? (place === null ? null : `${node}/${place}`);
  return address(card === null ? { node } : { card });
}
