// Builds elements. A string is only ever text, never markup.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string | false | null | undefined} Child Nothing is shown for the last three. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return built(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return built(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function built(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === undefined) continue;
    element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Gives `parent` these children by changing only what differs, so that a refresh keeps the focus, the
 * selection and what is unfolded. An old element may stand in for a new one, so they take no listeners.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  patchChildren(parent, html("div", {}, ...children));
}

/** @type {(old: Element, wanted: Element) => void} */
function patchChildren(old, wanted) {
  const [olds, wanteds] = [[...old.childNodes], [...wanted.childNodes]];
  for (const extra of olds.slice(wanteds.length)) extra.remove();
  for (const [at, child] of wanteds.entries()) {
    if (olds[at]) patch(olds[at], child);
    else old.append(child);
  }
}

/** @type {(old: ChildNode, wanted: ChildNode) => void} */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element && wanted instanceof Element) || old.tagName !== wanted.tagName) {
    old.replaceWith(wanted);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name !== "open") old.setAttribute(name, value);
  }
  patchChildren(old, wanted);
}

/** @type {(element: Element, text: string) => void} A screen reader repeats what is set again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} selector Of a part of index.html. */
export function required(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}
