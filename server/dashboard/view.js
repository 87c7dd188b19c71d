// The view is all in the address's fragment, so that it can be bookmarked, shared and gone back to.

const NAMES = /** @type {const} */ (["page", "node", "card", "where", "colour", "period", "kind"]);

/** @typedef {Partial<Record<(typeof NAMES)[number], string>>} View */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(view: View) => void} [adopt] Sets its controls, before any answer has come.
 * @property {(view: View, signal: AbortSignal) => Promise<void>} load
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

/** @param {View} changes */
export function changeView(changes) {
  location.hash = address({ ...currentView(), ...changes });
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
