// The search box. Its text is tried as the page's filter first, and as a name if the server refuses that.

import { findMatches } from "./api/names.js";
import { cache } from "./parts/cache.js";
import { fill, html, required, setText, speltOut } from "./parts/dom.js";
import { MINUTE } from "./parts/format.js";
import { panel, quiet } from "./parts/widgets.js";
import { address, changedAddress, changeView, currentView, isAboutOne } from "./view.js";

/** @import {Match} from "./api/names.js" */

const KIND_NAMES = { node: "Node", card: "Card", job: "Job", user: "User", where: "GPUs where" };

/** @param {HTMLElement} results Hidden while the text is no filter, for they are not its answer. */
export function searchBox(results) {
  const input = html("input", {
    type: "search",
    spellcheck: "false",
    autocapitalize: "off",
    "aria-label": "Search",
    "aria-describedby": "search-complaint",
    "aria-keyshortcuts": "/",
  });
  const box = html("label", {}, input, html("kbd", { "aria-hidden": "true" }, "/"));
  const form = html("form", { role: "search" }, box);
  const complaint = html("pre", { id: "search-complaint", class: "complaint", role: "alert" });
  const choices = html("div", { "aria-live": "polite" });
  required("#found").append(complaint, choices);
  // A word that names nothing makes the server read a month of jobs.
  const lastSearch = cache(MINUTE);

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const where = input.value.trim();
    if (!isAboutOne(currentView())) changeView({ where, rows: undefined });
    else if (where) location.hash = address({ where });
  });
  // Sent when Escape or the box's own button empties it.
  input.addEventListener("search", () => input.value === "" && form.requestSubmit());

  /** @type {(refusal: string, matches: Match[]) => void} */
  function show(refusal, matches) {
    setText(complaint, speltOut(refusal));
    fill(choices, matches.length > 0 && choicesPanel(matches));
    results.hidden = refusal !== "" || matches.length > 0;
    input.ariaInvalid = String(refusal !== "");
  }

  return {
    clear: () => show("", []),
    remove() {
      show("", []);
      form.remove();
    },
    /** @param {import("./view.js").View} view */
    adopt({ page, where }) {
      const example = page === "jobs" ? "running and gpus >= 8" : "model ~ h100 and temp > 70";
      input.placeholder = `Node, serial, job, user, or a filter such as ${example}`;
      input.value = where ?? "";
      if (!form.isConnected) required("#search").append(form);
    },
    /**
     * Opens what a text names, offers a choice, or says why it is neither a name nor a filter.
     * @param {string} text
     * @param {string} refusal Why it is no filter.
     * @param {AbortSignal} signal
     */
    async lookUp(text, refusal, signal) {
      const matches = await lastSearch(text, () => findMatches(text, signal)).catch((error) => {
        results.hidden ||= !signal.aborted;
        throw error;
      });
      signal.throwIfAborted();
      // It takes the search's place in the history, so that Back does not search again.
      if (matches.length === 1) location.replace(matchAddress(matches[0]));
      else show(matches.length > 0 ? "" : explanation(text, refusal), matches);
    },
  };
}

/** @type {(text: string, refusal: string) => string} One word is more likely a name than a filter. */
function explanation(text, refusal) {
  if (/[\s=~<>]/.test(text)) return refusal;
  const suggestion = refusal.match(/; did you mean .*\?/)?.[0] ?? "";
  return `'${text}' is no known node, serial number, job, user or filter${suggestion}`;
}

/** @param {Match} match */
function matchAddress({ kind, name }) {
  const staysOnPage = kind === "where" && currentView().page !== "jobs";
  return staysOnPage ? changedAddress({ where: name }) : address({ [kind]: name });
}

/** @param {Match[]} matches */
function choicesPanel(matches) {
  const items = matches.map((match) =>
    html(
      "li",
      {},
      html("a", { href: matchAddress(match) }, quiet(KIND_NAMES[match.kind]), " ", match.name),
    ),
  );
  return panel("Which do you mean?", null, html("ul", { class: "choices" }, items));
}
