// Builds DOM. Strings always become text nodes, so no name or prompt is ever read as markup.

/** @typedef {Node | string | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number>} Style */
/** @typedef {string | number | boolean | null | undefined | EventListener | Style} Attribute */
/** @typedef {Record<string, Attribute> & {style?: Style}} Attributes */

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return child ? [child] : [];
}

/**
 * @template {HTMLElement | SVGElement} Built
 * @param {Built} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "object") setStyle(element, value);
    else element.setAttribute(name, value === true ? "" : `${value}`);
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * Sets each property by itself, since a strict content policy refuses a `style` attribute.
 * @param {ElementCSSInlineStyle} element
 * @param {Style} style
 */
function setStyle(element, style) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, `${value}`);
}

/**
 * Creates an element. A function such as `onclick` is a listener, `style` is an object of CSS
 * properties, and `false` and `null` are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * Like `h`, for SVG.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} [attributes]
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Focuses an element that is not a tab stop.
 * @param {HTMLElement} element
 */
export function moveFocusTo(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * Replaces an element's content. Focus that was inside moves to the new control with the same
 * text, or else to the element, so that a keyboard user keeps their place.
 * @param {HTMLElement} element
 * @param {Children} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  const hadFocus = focused !== element && element.contains(focused);
  element.replaceChildren(...nodesOf(children));
  if (!focused || !hadFocus) return;

  const twins = [...element.getElementsByTagName(focused.tagName)].filter(
    (candidate) => candidate.textContent === focused.textContent,
  );
  // Links with the same text can lead to different places.
  const href = focused.getAttribute("href");
  const twin = twins.find((candidate) => candidate.getAttribute("href") === href) ?? twins[0];
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
  if (!element.contains(document.activeElement)) moveFocusTo(element);
}
