// The filter box. The server reads the filter, so the language is the command line's.

import { BAD_REQUEST, isRefusal } from "../api/transport.js";
import { changeView } from "../view.js";
import { html, setText } from "./dom.js";

/** @param {HTMLElement} results Hidden while the filter is wrong, for they are not its answer. */
export function filterBox(results) {
  const input = html("input", {
    type: "search",
    placeholder: "a filter, such as: model ~ h100 and temp > 70 and not cordoned",
    spellcheck: "false",
    autocapitalize: "off",
    "aria-describedby": "filter-complaint",
    "aria-keyshortcuts": "/",
  });
  const complaint = html("pre", { id: "filter-complaint", class: "complaint", role: "alert" });
  const box = html("label", {}, "Where", input, html("kbd", { "aria-hidden": "true" }, "/"));
  const element = html("form", { class: "filter", role: "search" }, box, complaint);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    changeView({ where: input.value.trim() });
  });
  // Sent when Escape or the box's own button empties it.
  input.addEventListener("search", () => element.requestSubmit());

  /** @param {string} text */
  function complain(text) {
    setText(complaint, text);
    results.hidden = text !== "";
    input.ariaInvalid = String(text !== "");
  }

  return {
    element,
    /** @param {import("../view.js").View} view */
    adopt(view) {
      input.value = view.where ?? "";
    },
    /**
     * The answer, or nothing if the server finds a mistake in the filter.
     * @template T
     * @param {Promise<T>} asked
     */
    async checked(asked) {
      try {
        const answer = await asked;
        complain("");
        return answer;
      } catch (error) {
        if (!isRefusal(error, BAD_REQUEST)) throw error;
        complain(error.message);
        return undefined;
      }
    },
  };
}
