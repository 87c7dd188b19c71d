// Pieces that several pages share.

import { address, gpuAddress } from "../view.js";
import { html } from "./dom.js";
import { number, shortened, shortPci } from "./format.js";
import { icon } from "./marks.js";

/** @import {Child} from "./dom.js" */
/** @import {Mark} from "./marks.js" */

/** @type {(title: string, aside: Child | Child[], ...body: (Child | Child[])[]) => HTMLElement} */
export const panel = (title, aside, ...body) =>
  html("section", { class: "panel" }, html("header", {}, html("h2", {}, title), aside), ...body);

/** @param {string} text */
export const empty = (text) => html("p", { class: "empty" }, text);

/** @param {string} text */
export const quiet = (text) => html("span", { class: "quiet" }, text);

/** @param {string} text */
export const tag = (text) => html("span", { class: "tag" }, text);

/** @type {(name: string, ...body: (Child | Child[])[]) => HTMLElement} Its tab shows its name. */
export const tabPage = (name, ...body) =>
  html("div", { class: "stack" }, html("h1", { class: "unseen" }, name), ...body);

/** @type {(summary: string, body: Child) => HTMLElement} The end of a panel, which opens on demand. */
export const folded = (summary, body) =>
  html("details", { class: "more" }, html("summary", {}, summary), body);

/** @type {(what: string, command: string) => HTMLElement} Stands under a list that was cut. */
export const leftOut = (what, command) =>
  html(
    "p",
    { class: "remark" },
    `${what} are left out. `,
    html("code", {}, command),
    " has them all.",
  );

/** What a finding or an event without a node is about. */
export const SERVER = "the server";

/** @param {string} node */
export const nodeLink = (node) => html("a", { href: address({ node }) }, node);

/** @param {string} job A pod's UID is long, and its start tells it from others. */
export const jobLink = (job) => html("a", { href: address({ job }) }, shortened(job, 20));

/** @param {string} user */
export const userLink = (user) => html("a", { href: address({ user }) }, user);

/** @param {import("../api/records.js").Place} place Of a finding or an event. */
export function placeLink(place) {
  if (place.node === "") return SERVER;
  if (place.pci === null) return nodeLink(place.node);
  // An address without a card is a switch's.
  const href = place.card === null ? address({ node: place.node }) : gpuAddress(place);
  return html("a", { href }, `${place.node}/${shortPci(place.pci)}`);
}

/**
 * Who holds some GPUs.
 * @param {{jobs: string[] | null, users: string[] | null}[]} gpus
 * @returns {Child[]} Empty for nobody.
 */
export function holderLinks(gpus) {
  const jobs = [...new Set(gpus.flatMap((gpu) => gpu.jobs ?? []))].map(jobLink);
  const users = [...new Set(gpus.flatMap((gpu) => gpu.users ?? []))].map(userLink);
  const noun = jobs.length > 1 ? "jobs " : jobs.length === 1 && "job ";
  const parts = [
    noun,
    ...listed(jobs),
    jobs.length > 0 && users.length > 0 && " of ",
    ...listed(users),
  ];
  return parts.filter(Boolean);
}

/** @type {(items: Child[], most?: number) => Child[]} With commas, and a count of those left out. */
export function listed(items, most = 4) {
  const shown = items.slice(0, most).flatMap((item, at) => (at === 0 ? [item] : [", ", item]));
  return items.length > most
    ? [...shown, quiet(` and ${number(items.length - most)} more`)]
    : shown;
}

/**
 * One figure of those at the top of a page.
 * @param {string} label
 * @param {string} value
 * @param {string} remark
 * @param {{href?: string, mark?: Mark | false}} more
 */
export const total = (label, value, remark, { href, mark } = {}) =>
  html(
    href ? "a" : "div",
    { class: "panel", href },
    html("span", {}, label),
    html("b", {}, value, mark && icon(mark)),
    quiet(remark),
  );

/** @param {[mark: Mark, label: string, count?: number][]} entries */
export const legend = (entries) =>
  html(
    "ul",
    { class: "legend" },
    entries.map(([mark, label, count]) =>
      html("li", {}, icon(mark), label, count === undefined ? [] : [" ", quiet(number(count))]),
    ),
  );
