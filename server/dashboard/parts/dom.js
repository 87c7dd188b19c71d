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
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? speltOut(child) : child);
  }
  return element;
}

/** @param {string} text Its control characters would not show, or would reorder the text around it. */
export function speltOut(text) {
  const controls = /(?![\t\n])[\p{Control}\p{Bidi_Control}]/gu;
  return text.replace(controls, (control) => `\\u{${control.charCodeAt(0).toString(16)}}`);
}

/**
 * Gives `parent` these children by changing only what differs, so that a refresh keeps the focus, the
 * selection and what is unfolded. An old element may stand in for a new one, so they take no listeners.
 * One with a `data-key` stands in only for its like, wherever in the list that has moved.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  patchChildren(parent, html("div", {}, ...children));
}

/** @type {(old: Element, wanted: Element) => void} */
function patchChildren(old, wanted) {
  const [spares, wanteds] = [Map.groupBy(old.childNodes, keyOf), [...wanted.childNodes]];
  const matches = wanteds.map((child) => spares.get(keyOf(child))?.shift());
  // These go first, because an element that has to be moved past them would lose the focus.
  for (const spare of [...spares.values()].flat()) spare.remove();
  for (const [at, child] of wanteds.entries()) {
    const [match, occupant] = [matches[at], old.childNodes.item(at)];
    if (match !== occupant) old.insertBefore(match ?? child, occupant);
    if (match) patch(match, child);
  }
}

/** @param {ChildNode} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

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
